#include "formats/pickle/value.h"

#include <algorithm>

namespace ckptfs::formats::pickle {
namespace {

const Value& absent() {
  static const Value none;
  return none;
}

bool is_sequence(Kind kind) {
  return kind == Kind::tuple || kind == Kind::list || kind == Kind::set;
}

bool wraps_sequence(std::string_view name) {
  return name == "torch.Size" || name == "builtins.tuple" || name == "builtins.list" ||
         name == "builtins.set" || name == "builtins.frozenset";
}

// As in Python, the last of equal keys counts.
const Value& last_with_key(Values entries, std::string_view key) {
  for (size_t i = entries.size(); i >= 2; i -= 2) {
    if (entries[i - 2]->kind() == Kind::text && entries[i - 2]->text() == key)
      return *entries[i - 1];
  }
  return absent();
}

}  // namespace

const Value& Value::slot(Slot which) const {
  return kind_ == Kind::object && items_[which] != nullptr ? *items_[which] : absent();
}

std::optional<int64_t> Value::integer() const {
  const std::vector<const Value*>& given = arguments().items_;
  const Value& value = arguments().kind_ == Kind::tuple && given.size() == 1 ? *given[0] : *this;
  if (value.kind_ != Kind::integer && value.kind_ != Kind::boolean) return std::nullopt;
  return static_cast<int64_t>(value.number_);
}

std::optional<uint64_t> Value::count() const {
  const std::optional<int64_t> number = integer();
  if (!number || *number < 0) return std::nullopt;
  return *number;
}

std::optional<double> Value::real() const {
  if (kind_ == Kind::real) return std::bit_cast<double>(number_);
  if (const auto number = integer()) return static_cast<double>(*number);
  return std::nullopt;
}

std::string_view Value::text() const {
  return kind_ == Kind::text ? std::string_view(text_, size_) : std::string_view();
}

std::optional<Payload> Value::payload() const {
  if (!has_payload_) return std::nullopt;
  return Payload{number_, size_};
}

Values Value::items() const {
  if (is_sequence(kind_) || kind_ == Kind::persistent) return items_;
  if (kind_ != Kind::object) return {};
  if (!wraps_sequence(name())) return slot(kAppended).items_;
  const Value& wrapped = arguments().item(0);
  return is_sequence(wrapped.kind_) ? Values(wrapped.items_) : Values();
}

const Value& Value::item(size_t index) const {
  const Values all = items();
  return index < all.size() ? *all[index] : absent();
}

std::optional<std::vector<uint64_t>> Value::counts(size_t limit) const {
  if ((!is_sequence(kind_) && !wraps_sequence(name())) || items().size() > limit)
    return std::nullopt;
  std::vector<uint64_t> numbers;
  for (const Value* value : items()) {
    const std::optional<uint64_t> number = value->count();
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

Values Value::entries() const {
  return kind_ == Kind::dict ? items_ : slot(kAssigned).items_;
}

const Value& Value::find(std::string_view key) const {
  return last_with_key(entries(), key);
}

std::string_view Value::name() const {
  const Value& global = kind_ == Kind::object ? slot(kCallable) : *this;
  return global.kind_ == Kind::global ? std::string_view(global.text_, global.size_) : "";
}

const Value& Value::arguments() const {
  return slot(kArguments);
}

const Value& Value::state() const {
  return slot(kState);
}

const Value& Value::field(std::string_view key) const {
  // A class with __slots__ has a pair of dicts as its state.
  for (const Value* holder : {&state(), &state().item(0), &state().item(1)}) {
    const Values all = holder->entries();
    const Value& found = last_with_key(all.first(std::min(all.size(), 2 * kMaxFields)), key);
    if (!found.is_none()) return found;
  }
  return absent();
}

}  // namespace ckptfs::formats::pickle
