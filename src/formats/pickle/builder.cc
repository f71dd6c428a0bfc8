#include "formats/pickle/builder.h"

#include <algorithm>

#include "base/text.h"
#include "formats/pickle/load.h"

namespace ckptfs::formats::pickle {
namespace {

constexpr uint64_t kAllocationOverhead = 16;

}  // namespace

const Value* Builder::none() {
  return shared(none_, Kind::none, 0);
}

const Value* Builder::boolean(bool truth) {
  return shared(booleans_[truth ? 1 : 0], Kind::boolean, truth ? 1 : 0);
}

const Value* Builder::integer(int64_t number) {
  const auto bits = static_cast<uint64_t>(number);
  if (bits < small_integers_.size()) return shared(small_integers_[bits], Kind::integer, bits);
  return &make(Kind::integer, bits);
}

const Value* Builder::real(double number) {
  return &make(Kind::real, std::bit_cast<uint64_t>(number));
}

const Value* Builder::text(std::string content) {
  return &make_text(Kind::text, std::move(content));
}

const Value* Builder::old_string(std::string content, uint64_t offset) {
  Value& value = make_text(Kind::text, std::move(content));
  value.has_payload_ = true;
  value.number_ = offset;
  return &value;
}

const Value* Builder::bytes(Payload payload) {
  Value& value = make(Kind::bytes, payload.offset);
  value.has_payload_ = true;
  value.size_ = payload.size;
  return &value;
}

const Value* Builder::opaque() {
  return &make(Kind::opaque);
}

const Value* Builder::global(std::string_view module, std::string_view name) {
  if (module == "__builtin__") module = "builtins";
  if (module == "copy_reg") module = "copyreg";
  return &make_text(Kind::global, fmt::format("{}.{}", module, name));
}

const Value* Builder::container(Kind kind, Values items) {
  if (kind == Kind::tuple && items.empty()) return shared(empty_tuple_, kind, 0);
  Value& value = make(kind);
  extend(value, items);
  return &value;
}

const Value* Builder::object(const Value* callable, const Value* arguments) {
  if (arguments->kind_ != Kind::tuple) fail_damaged("its pickle has a call without arguments");
  // Protocols 0 and 1 make instances through a helper, which is given the class.
  if (callable->name() == "copyreg._reconstructor" && arguments->item(0).kind_ == Kind::global) {
    callable = &arguments->item(0);
    arguments = container(Kind::tuple,
                          arguments->item(2).is_none() ? Values() : arguments->items().subspan(2));
  }
  // Python 2 gave an OrderedDict its entries as a list of pairs.
  const Values pairs =
      callable->name() == "collections.OrderedDict" ? arguments->item(0).items() : Values();
  if (!pairs.empty()) arguments = container(Kind::tuple, {});
  const std::array<const Value*, Value::kSlots> slots{callable, arguments};
  const Value* made = container(Kind::object, slots);
  for (const Value* pair : pairs) {
    if (pair->items().size() != 2) fail_damaged("its pickle has a key without a value");
    assign(made, pair->items());
  }
  return made;
}

void Builder::append(const Value* target, Values items) {
  const bool is_plain = target->kind_ == Kind::list || target->kind_ == Kind::set;
  extend(is_plain ? edit(target) : part_of(target, Value::kAppended, Kind::list), items);
}

void Builder::assign(const Value* target, Values entries) {
  if (entries.size() % 2 != 0) fail_damaged("its pickle has a key without a value");
  const bool is_plain = target->kind_ == Kind::dict;
  extend(is_plain ? edit(target) : part_of(target, Value::kAssigned, Kind::dict), entries);
}

void Builder::set_state(const Value* target, const Value* state) {
  if (target->kind_ != Kind::object) fail_damaged("its pickle sets the state of a plain value");
  edit(target).items_[Value::kState] = state;
}

void Builder::make_room(std::vector<const Value*>& items, size_t more) {
  if (items.size() + more <= items.capacity()) return;
  const size_t capacity = std::max(items.size() + more, 2 * items.capacity());
  // The old array is not given back: both exist for a moment.
  charge(capacity * sizeof(void*) + kAllocationOverhead);
  items.reserve(capacity);
}

Document Builder::finish(const Value* root, uint64_t begin, uint64_t end) && {
  document_.root_ = root;
  document_.begin_ = begin;
  document_.end_ = end;
  return std::move(document_);
}

Value& Builder::make(Kind kind, uint64_t number) {
  charge(sizeof(Value));
  Value& value = document_.values_.emplace_back();
  value.kind_ = kind;
  value.id_ = document_.values_.size() - 1;
  value.number_ = number;
  return value;
}

Value& Builder::make_text(Kind kind, std::string content) {
  charge(sizeof(std::string) + content.capacity());
  const std::string& kept = document_.texts_.emplace_back(std::move(content));
  Value& value = make(kind);
  value.text_ = kept.data();
  value.size_ = kept.size();
  return value;
}

const Value* Builder::shared(const Value*& cached, Kind kind, uint64_t number) {
  if (cached == nullptr) cached = &make(kind, number);
  return cached;
}

Value& Builder::part_of(const Value* object, Value::Slot slot, Kind kind) {
  if (object->kind_ != Kind::object) fail_damaged("its pickle adds to a value that holds no items");
  const Value*& part = edit(object).items_[slot];
  if (part == nullptr) part = &make(kind);
  return edit(part);
}

void Builder::extend(Value& value, Values items) {
  make_room(value.items_, items.size());
  value.items_.insert(value.items_.end(), items.begin(), items.end());
}

void Builder::charge(uint64_t bytes) {
  memory_ += bytes;
  if (memory_ > kMaxMemory) {
    fail(EFBIG, "its pickle needs over the limit of {} of memory", format_size(kMaxMemory));
  }
}

}  // namespace ckptfs::formats::pickle
