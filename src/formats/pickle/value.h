#pragma once

#include <deque>
#include <optional>
#include <string>

#include "base/bytes.h"

namespace ckptfs::formats::pickle {

enum class Kind : uint8_t {
  none,
  boolean,
  integer,
  real,
  text,
  bytes,   // never loaded: see payload()
  opaque,  // text over kMaxText, an integer over 64 bits, or data kept outside the pickle
  tuple,
  list,
  set,
  dict,
  global,      // the name of a class or function
  object,      // a call that was not made, and all that was done to its result
  persistent,  // a reference that the pickle's container resolves; items() holds its id
};

// Bytes of the file that the pickle was read from.
struct Payload {
  uint64_t offset = 0;
  uint64_t size = 0;
};

class Value;
using Values = std::span<const Value* const>;  // never null

// A Python value as inert data, owned by its Document. Values may be shared and may form cycles.
// No accessor throws: asked for what it lacks, a value gives None or nothing, so lookups chain.
class Value {
 public:
  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::none; }
  // Its position in Document::values().
  uint32_t id() const { return id_; }

  // Also of a boolean, and of a call with one integer, which is how an enum member is pickled.
  std::optional<int64_t> integer() const;
  std::optional<uint64_t> count() const;  // an integer that is not negative
  std::optional<double> real() const;     // also of an integer
  std::string_view text() const;
  // Of bytes, and of a Python 2 string.
  std::optional<Payload> payload() const;

  // Of a tuple, list or set, of a subclass of list, and of calls such as torch.Size((2, 3)).
  Values items() const;
  const Value& item(size_t index) const;
  // The items, if they are all counts and at most `limit`.
  std::optional<std::vector<uint64_t>> counts(size_t limit) const;

  // Of a dict or a subclass of it: key, value, key, value and so on, in their saved order.
  Values entries() const;
  const Value& find(std::string_view key) const;  // takes linear time

  // "module.name" of a global, or of what an object calls. __builtin__ is given as builtins.
  std::string_view name() const;
  const Value& arguments() const;
  const Value& state() const;
  // An attribute in an object's state, among the first kMaxFields.
  const Value& field(std::string_view key) const;
  static constexpr size_t kMaxFields = 256;

 private:
  friend class Builder;
  // What an object keeps in items_.
  enum Slot : uint8_t { kCallable, kArguments, kState, kAppended, kAssigned, kSlots };
  const Value& slot(Slot which) const;

  Kind kind_ = Kind::none;
  bool has_payload_ = false;
  uint32_t id_ = 0;
  uint64_t number_ = 0;  // an integer, a real's bits or a payload's offset
  uint64_t size_ = 0;    // of the text or payload
  const char* text_ = nullptr;
  std::vector<const Value*> items_;
};

// A loaded pickle. Immutable; its values stay where they are when it is moved.
class Document {
 public:
  Document() = default;
  // NOLINTNEXTLINE(performance-noexcept-move-constructor): moving a deque may throw
  Document(Document&&) = default;
  Document& operator=(Document&&) = default;

  const Value& root() const { return *root_; }
  const std::deque<Value>& values() const { return values_; }
  // The bytes that it took in the file, with its STOP opcode.
  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }

 private:
  friend class Builder;
  std::deque<Value> values_;
  std::deque<std::string> texts_;
  const Value* root_ = nullptr;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace ckptfs::formats::pickle
