#include "formats/pickle/walk.h"

namespace ckptfs::formats::pickle {
namespace {

constexpr std::string_view kNameOfRoot = "tensor";

bool holds_values(const Value& value) {
  return value.kind() >= Kind::tuple && value.kind() != Kind::global;
}

// Much as Python's str() would give it.
std::optional<std::string> scalar_text(const Value& value) {
  if (value.kind() == Kind::text) return std::string(value.text());
  if (value.kind() == Kind::none) return "None";
  if (value.kind() == Kind::boolean) return value.integer() == 1 ? "True" : "False";
  if (const auto number = value.integer()) return std::to_string(*number);
  if (const auto number = value.real()) return fmt::format("{}", *number);
  return std::nullopt;
}

std::optional<std::string> key_text(const Value& key) {
  constexpr size_t kMaxParts = 8;
  if (key.kind() != Kind::tuple) return scalar_text(key);
  if (key.items().size() > kMaxParts) return std::nullopt;
  std::string parts;
  for (const Value* item : key.items()) {
    const auto part = scalar_text(*item);
    if (!part) return std::nullopt;
    parts += (parts.empty() ? "" : ",") + *part;
  }
  return '(' + parts + ')';
}

// Optimizers before torch 1.6 keyed their state by the id() of each parameter.
bool is_address(const Value* key) {
  return key != nullptr && key->count().value_or(0) > UINT32_MAX;
}

}  // namespace

Walk::Walk(const Document& document, Budget& budget, Findings& findings, Visitor visitor)
    : budget_(budget),
      findings_(findings),
      visitor_(std::move(visitor)),
      marks_(document.values().size()) {}

void Walk::visit(const Value& value) {
  budget_.spend(1);
  if (!holds_values(value)) return;
  Marks& marks = marks_[value.id()];
  if (marks.is_open || marks.is_barren) return;
  if (depth_ == kMaxDepth) {
    findings_.note_problem(fmt::format("its values nest deeper than the limit of {}", kMaxDepth));
    return;
  }
  const uint64_t found_before = found_;
  marks.is_open = true;
  ++depth_;
  const bool is_offered = value.kind() == Kind::object || value.kind() == Kind::persistent;
  if (!is_offered || !visitor_(*this, value)) look_inside(value);
  --depth_;
  marks.is_open = false;
  marks.is_barren = found_ == found_before && marks.visits <= 1;
}

void Walk::visit(std::string_view key, const Value& value) {
  visit({.label = key}, value);
}

void Walk::visit(const Step& step, const Value& value) {
  path_.push_back(step);
  visit(value);
  path_.pop_back();
}

void Walk::visit_state(const Value& state) {
  const bool has_slots = state.kind() == Kind::tuple && state.items().size() == 2 &&
                         state.item(1).kind() == Kind::dict &&
                         (state.item(0).is_none() || state.item(0).kind() == Kind::dict);
  if (has_slots) visit(state.item(0));
  visit(has_slots ? state.item(1) : state);
}

void Walk::look_inside(const Value& value) {
  uint8_t& visits = marks_[value.id()].visits;
  if (visits == kMaxVisits) {
    findings_.note_problem(
        fmt::format("a container in it has over the limit of {} names", kMaxVisits));
    return;
  }
  ++visits;
  const Values entries = value.entries();
  for (size_t i = 0; i < entries.size(); i += 2) visit({entries[i], {}, i / 2}, *entries[i + 1]);
  visit_items(value.items().empty() ? value.arguments().items() : value.items());
  visit_state(value.state());
}

void Walk::visit_items(Values items) {
  for (size_t i = 0; i < items.size(); ++i) visit({.position = i}, *items[i]);
}

Key Walk::key_of(const Step& step) {
  if (!step.label.empty()) return {Key::Kind::text, std::string(step.label)};
  std::optional<std::string> text = step.key != nullptr ? key_text(*step.key) : std::nullopt;
  if (!text) return {Key::Kind::position, std::to_string(step.position)};
  return {step.key->kind() == Kind::integer ? Key::Kind::integer : Key::Kind::text,
          std::move(*text)};
}

Tensor Walk::tensor_here() {
  ++found_;
  if (path_.empty()) return {.name = std::string(kNameOfRoot)};
  Tensor tensor;
  for (const Step& step : path_) {
    if (!tensor.path.empty()) tensor.name += '.';
    tensor.name += tensor.path.emplace_back(key_of(step)).text;
    budget_.spend_on_text(tensor.path.back().text.size());
  }
  if (path_.size() == 1 && tensor.path[0].kind == Key::Kind::text) tensor.path.clear();
  return tensor;
}

std::string Walk::stable_name() const {
  if (path_.empty()) return std::string(kNameOfRoot);
  std::string name;
  for (const Step& step : path_) {
    if (&step != path_.data()) name += '.';
    name += is_address(step.key) ? std::to_string(step.position) : key_of(step).text;
  }
  return name;
}

}  // namespace ckptfs::formats::pickle
