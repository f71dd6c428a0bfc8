#pragma once

#include <functional>

#include "formats/budget.h"
#include "formats/findings.h"
#include "formats/pickle/value.h"

namespace ckptfs::formats::pickle {

inline constexpr size_t kMaxDepth = 500;
inline constexpr uint8_t kMaxVisits = 64;  // to a container that is reached by several paths

// Goes through a document's containers and objects in their saved order, and keeps the path.
class Walk {
 public:
  // Is offered every object and persistent reference. Returns whether it dealt with the value,
  // which it may do by calling visit(). Otherwise the walk looks inside.
  using Visitor = std::function<bool(Walk&, const Value&)>;

  Walk(const Document& document, Budget& budget, Findings& findings, Visitor visitor);

  void visit(const Value& value);
  void visit(std::string_view key, const Value& value);
  // An object's attributes, as if they were entries of the present value.
  void visit_state(const Value& state);

  bool is_at_root() const { return path_.empty(); }
  // A tensor with the present name and path, and nothing else.
  Tensor tensor_here();
  // The present name, without what changes from one save to the next.
  std::string stable_name() const;

 private:
  struct Step {
    const Value* key;        // of a dict entry, or null
    std::string_view label;  // if there is no key; if this is empty too, the position counts
    size_t position;
  };
  struct Marks {
    uint8_t visits = 0;
    bool is_open = false;
    bool is_barren = false;
  };

  static Key key_of(const Step& step);
  void visit(const Step& step, const Value& value);
  void look_inside(const Value& value);
  void visit_items(Values items);

  Budget& budget_;
  Findings& findings_;
  Visitor visitor_;
  std::vector<Marks> marks_;
  std::vector<Step> path_;
  size_t depth_ = 0;
  uint64_t found_ = 0;
};

}  // namespace ckptfs::formats::pickle
