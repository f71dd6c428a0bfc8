#pragma once

#include <array>

#include "formats/pickle/value.h"

namespace ckptfs::formats::pickle {

// Makes the values of one Document, and throws once they take more than kMaxMemory.
class Builder {
 public:
  const Value* none();
  const Value* boolean(bool truth);
  const Value* integer(int64_t number);
  const Value* real(double number);
  const Value* text(std::string content);
  const Value* old_string(std::string content, uint64_t offset);
  const Value* bytes(Payload payload);
  const Value* opaque();
  const Value* global(std::string_view module, std::string_view name);
  const Value* container(Kind kind, Values items);
  const Value* object(const Value* callable, const Value* arguments);

  // These throw a damage error for a target of the wrong kind.
  void append(const Value* target, Values items);
  void assign(const Value* target, Values entries);
  void set_state(const Value* target, const Value* state);

  // Counts the memory that `items` needs to take `more`, and reserves it.
  void make_room(std::vector<const Value*>& items, size_t more);

  Document finish(const Value* root, uint64_t begin, uint64_t end) &&;

 private:
  Value& make(Kind kind, uint64_t number = 0);
  Value& make_text(Kind kind, std::string content);
  const Value* shared(const Value*& cached, Kind kind, uint64_t number);
  Value& edit(const Value* value) { return document_.values_[value->id_]; }
  Value& part_of(const Value* object, Value::Slot slot, Kind kind);
  void extend(Value& value, Values items);
  void charge(uint64_t bytes);

  Document document_;
  uint64_t memory_ = 0;
  const Value* none_ = nullptr;
  const Value* empty_tuple_ = nullptr;
  std::array<const Value*, 2> booleans_{};
  std::array<const Value*, 256> small_integers_{};
};

}  // namespace ckptfs::formats::pickle
