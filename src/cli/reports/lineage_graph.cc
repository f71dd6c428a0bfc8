#include "cli/reports/lineage_graph.h"

#include <array>
#include <set>
#include <utility>

namespace ckptfs::cli {
namespace {

// A column's line on its way down from a parent. It is free when no child waits for it.
struct GraphLane {
  std::set<size_t> children;
  std::optional<size_t> heir;  // the child that will stand in this column
};

// `joined` marks the columns that the row's tag is connected with.
std::string draw_graph_row(const std::vector<bool>& above, const std::vector<GraphLane>& below,
                           const std::set<size_t>& joined, size_t own) {
  // By whether a line goes up and down, and then by whether it goes left, right or both ways.
  constexpr std::array<std::array<std::string_view, 3>, 3> kJoints{
      {{"╮", "╭", "┬"}, {"╯", "╰", "┴"}, {"┤", "├", "┼"}}};
  const size_t first = *joined.begin();
  const size_t last = *joined.rbegin();
  std::string drawing;
  for (size_t i = 0; i < below.size(); ++i) {
    const bool up = i < above.size() && above[i];
    const bool down = !below[i].children.empty();
    const std::string_view onward = i >= first && i < last ? "─" : " ";
    if (i == own) {
      drawing += "●";
    } else if (joined.contains(i)) {
      drawing += kJoints.at(up ? (down ? 2 : 1) : 0).at(i == last ? 0 : (i == first ? 1 : 2));
    } else {
      drawing += down ? "│" : onward;
    }
    drawing += onward;
  }
  drawing.erase(drawing.find_last_not_of(' ') + 1);
  return drawing;
}

// The next step of the same run, or else the last tag that is based on it.
std::optional<size_t> heir_among(const std::vector<ops::Descent>& tags, size_t parent,
                                 const std::vector<size_t>& children) {
  std::optional<size_t> heir;
  for (const size_t child : children) {
    if (tags[child].parents[0] != parent) continue;
    heir = child;
    if (tags[child].series == tags[parent].series) break;
  }
  return heir;
}

}  // namespace

std::vector<GraphRow> draw_lineage(const std::vector<ops::Descent>& tags) {
  const std::vector<size_t> order = ops::parents_first(tags);
  std::vector<std::vector<size_t>> children(tags.size());
  std::vector<bool> is_placed(tags.size());
  for (const size_t tag : order) {
    for (const size_t parent : tags[tag].parents) {
      if (is_placed[parent]) children[parent].push_back(tag);
    }
    is_placed[tag] = true;
  }

  std::vector<GraphLane> lanes;
  std::vector<GraphRow> rows;
  for (const size_t tag : order) {
    std::vector<bool> above;
    std::set<size_t> joined;
    std::optional<size_t> own;
    for (size_t i = 0; i < lanes.size(); ++i) {
      above.push_back(!lanes[i].children.empty());
      if (lanes[i].children.erase(tag) > 0) joined.insert(i);
      if (lanes[i].heir == tag) own = i;
    }
    const auto take_free_lane = [&] {
      size_t i = 0;
      while (i < lanes.size() && (!lanes[i].children.empty() || joined.contains(i))) ++i;
      if (i == lanes.size()) lanes.emplace_back();
      joined.insert(i);
      return i;
    };
    if (!own) own = take_free_lane();
    const std::vector<size_t>& next = children[tag];
    GraphLane lane{{next.begin(), next.end()}, heir_among(tags, tag, next)};
    // The heir ends this column's line, so children that come after it need one of their own.
    if (lane.heir && lane.heir != next.back()) {
      lane.children.erase(*lane.heir);
      const size_t side = take_free_lane();
      const bool is_based_on_it = tags[next.back()].parents[0] == tag;
      lanes[side] = {std::exchange(lane.children, {*lane.heir}),
                     is_based_on_it ? std::optional(next.back()) : std::nullopt};
    }
    lanes[*own] = std::move(lane);
    rows.push_back({tag, draw_graph_row(above, lanes, joined, *own)});
  }
  return rows;
}

}  // namespace ckptfs::cli
