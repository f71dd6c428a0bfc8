#include "remote/records/shared_folder.h"

#include <algorithm>
#include <climits>
#include <set>

#include <fmt/core.h>
#include "base/subpath.h"
#include "base/text.h"
#include "vfs/virtual_node.h"

namespace ckptfs::remote {
namespace {

using Kind = Operation::Kind;

// Removals that follow one another this closely are taken for one `rm -r`.
constexpr Time kOneSweep = 10 * kSecond;

constexpr int kMostFollowedRenames = 8;

bool is_folder_put(const Operation* op) {
  return op == nullptr || op->kind == Kind::folder;
}

}  // namespace

SharedFolder::SharedFolder(std::vector<const Operation*> operations) {
  // A put whose time is that of a rename already has the new path.
  std::ranges::sort(operations, {}, [](const Operation* op) {
    return std::tuple(op->time, op->is_put(), op->key);
  });
  for (const Operation* op : operations) {
    if (op->is_put()) {
      put(*op);
      continue;
    }
    if (op->kind == Kind::remove) {
      if (!is_refused_rmdir(*op)) remove(op->path, State::removed, *op);
    } else if (op->kind == Kind::rename) {
      move(op->path, op->target, *op);
    } else if (!path_below(op->path, op->target) && !path_below(op->target, op->path)) {
      const std::string aside(kDraftPrefix);
      move(op->target, aside, *op);
      move(op->path, op->target, *op);
      move(aside, op->path, *op);
    }
    past_.emplace(op->kind == Kind::remove ? op->path : op->target,
                  Fate{op, "", State::name_change, op->time});
  }
  for (auto& [path, fate] : past_) {
    fate.path = path;
    if (fate.op != nullptr) fates_[fate.op->key] = fate;
  }
  for (const auto& [path, node] : nodes_) {
    if (node.op != nullptr) fates_[node.op->key] = {node.op, path};
    if (!node.is_folder()) continue;
    for (const Operation* op : node.others) fates_[op->key] = {op, path};
  }
}

const SharedFolder::Node* SharedFolder::find(std::string_view path) const {
  const auto found = nodes_.find(path);
  return found == nodes_.end() ? nullptr : &found->second;
}

// The end of an `rm -r` takes along what its node had not seen. A lone rmdir must not.
bool SharedFolder::is_refused_rmdir(const Operation& op) const {
  const auto below = entries_below(nodes_, op.path);
  if (below.begin() == below.end()) return false;
  const auto is_own_removal = [&](const auto& past) {
    const Operation* other = past.second.op;
    return other != nullptr && other->kind == Kind::remove && other->writer == op.writer &&
           op.time - other->time <= kOneSweep;
  };
  const auto past = entries_below(past_, op.path);
  return std::none_of(past.begin(), past.end(), is_own_removal);
}

void SharedFolder::put(const Operation& op) {
  make_parents(op.path, op);
  place(op.path, {.op = &op, .born = op.time, .mtime = op.mtime}, op);
}

void SharedFolder::make_parents(const std::string& path, const Operation& op) {
  const std::string parent(parent_path(path));
  if (parent.empty()) return;
  if (const Node* known = find(parent); known == nullptr || !known->is_folder()) {
    make_parents(parent, op);
    place(parent, {.born = op.time}, op);
  }
  // A time that was set later, as `cp -p` does, stands.
  Node& folder = nodes_.at(parent);
  if (folder.op == nullptr || op.time > folder.op->revised)
    folder.mtime = std::max(folder.mtime, op.time);
}

// Making a folder that exists changes nothing, but a later chmod of it does.
void SharedFolder::join_folder(Node& folder, const Operation& op) {
  const bool takes_over =
      folder.op == nullptr || (op.revised > op.time && op.revised > folder.op->revised);
  if (folder.op != nullptr) folder.others.push_back(takes_over ? folder.op : &op);
  if (takes_over) folder.op = &op;
  folder.mtime = takes_over ? op.mtime : std::max(folder.mtime, op.mtime);
}

void SharedFolder::place(const std::string& path, Node node, const Operation& cause) {
  const auto found = nodes_.find(path);
  if (found == nodes_.end()) {
    nodes_.emplace(path, std::move(node));
    return;
  }
  Node& there = found->second;
  if (there.is_folder() && node.is_folder()) {
    if (node.op != nullptr) join_folder(there, *node.op);
    for (const Operation* op : node.others) join_folder(there, *op);
    return;
  }
  if (!there.is_folder() && !node.is_folder()) {
    const bool is_put = cause.is_put();
    const bool is_finished = there.op->flaw == Flaw::none || there.op->flaw == Flaw::unwritten;
    if (is_put && cause.yields && is_finished)
      return retire(path, node, State::set_aside, *there.op);
    if (there.op->writer != cause.writer && there.op->key != cause.base &&
        !there.op->has_bytes_of(*node.op)) {
      const bool is_late = is_put && there.op->saved > cause.saved;
      if (is_late) std::swap(there.op, node.op);
      node.others = std::move(there.others);
      node.others.push_back(there.op);
      retire(path, there, State::outrun, is_late ? *node.op : cause);
      there = std::move(node);
      return;
    }
  }
  remove(path, State::overwritten, cause);
  nodes_.emplace(path, std::move(node));
}

void SharedFolder::retire(const std::string& path, const Node& node, State state,
                          const Operation& cause) {
  const Time since = std::max(cause.time, node.born);
  past_.emplace(path, Fate{node.op, "", state, since, cause.writer});
  if (!node.is_folder()) return;
  for (const Operation* op : node.others)
    past_.emplace(path, Fate{op, "", state, since, cause.writer});
}

void SharedFolder::remove(const std::string& path, State state, const Operation& cause) {
  const auto top = nodes_.find(path);
  if (top == nodes_.end()) return;
  const auto below = entries_below(nodes_, path);
  for (const auto& [inner, node] : below) retire(inner, node, State::removed, cause);
  nodes_.erase(below.begin(), below.end());
  retire(path, top->second, state, cause);
  nodes_.erase(top);
}

void SharedFolder::move(const std::string& from, const std::string& to, const Operation& cause) {
  if (!nodes_.contains(from) || path_below(from, to)) return;
  const Time born = nodes_.at(from).born;
  std::vector<Nodes::node_type> moved;
  moved.push_back(nodes_.extract(from));
  const auto below = entries_below(nodes_, from);
  for (auto next = below.begin(); next != below.end();) moved.push_back(nodes_.extract(next++));

  // What happened inside it goes along. What an earlier holder of the name left behind stays.
  std::vector<decltype(past_)::node_type> trail;
  const auto take = [&](auto next, auto end) {
    while (next != end) {
      const auto one = next++;
      if (one->second.since >= born) trail.push_back(past_.extract(one));
    }
  };
  take(past_.lower_bound(from), past_.upper_bound(from));
  take(entries_below(past_, from).begin(), entries_below(past_, from).end());
  for (auto& entry : trail) {
    entry.key().replace(0, from.size(), to);
    Fate& fate = entry.mapped();
    // A folder that is renamed over and over would otherwise drag all its renames along each time.
    if (fate.state == State::name_change && ++fate.moves > kMostFollowedRenames) {
      fate.path = entry.key();
      fates_[fate.op->key] = fate;
    } else {
      past_.insert(std::move(entry));
    }
  }
  make_parents(to, cause);
  for (auto& entry : moved)
    place(to + entry.key().substr(from.size()), std::move(entry.mapped()), cause);
}

std::string SharedFolder::past_path(const Fate& fate) {
  if (fate.state != State::outrun && fate.state != State::set_aside) return fate.path;
  const std::string suffix = fate.state == State::outrun
                                 ? fmt::format(".conflict-{:08x}", fate.op->key >> 32)
                                 : ".unfinished";
  const std::string name(base_name(fate.path).substr(0, NAME_MAX - suffix.size()));
  return join_path(parent_path(fate.path), name + suffix);
}

std::vector<Conflict> SharedFolder::conflicts_under(std::string_view top) const {
  std::vector<Conflict> conflicts;
  for (const auto& [path, node] : nodes_) {
    if (node.is_folder() || node.others.empty() || !path_below(top, path)) continue;
    Conflict& conflict = conflicts.emplace_back(Conflict{path});
    for (const Operation* rival : node.others) {
      const std::string kept = past_path(fate_of(rival->key));
      conflict.others.push_back(
          join_path(join_path(parent_path(kept), kHistoryName), base_name(kept)));
    }
  }
  return conflicts;
}

std::vector<std::string> SharedFolder::past_names(const std::string& folder) const {
  std::set<std::string> names;
  for (const auto& [path, fate] : entries_below(past_, folder)) {
    if (fate.state != State::name_change && parent_path(path) == folder) {
      names.emplace(base_name(past_path(fate)));
    }
  }
  return {names.begin(), names.end()};
}

std::vector<SharedFolder::Fate> SharedFolder::past(const std::string& path) const {
  // A suffix may have been added, so the search starts at the name without its last ending.
  std::vector<const Fate*> own;
  const std::string_view name = base_name(path);
  const std::string stem = join_path(parent_path(path), name.substr(0, name.rfind('.')));
  for (auto next = past_.lower_bound(stem); next != past_.end() && next->first.starts_with(stem);
       ++next) {
    const Fate& fate = next->second;
    if (fate.state != State::name_change && past_path(fate) == path) own.push_back(&fate);
  }
  if (own.empty()) return {};
  std::ranges::stable_sort(own, std::greater(), [](const Fate* fate) {
    return std::pair(fate->op == nullptr || fate->op->flaw == Flaw::none, fate->since);
  });
  // A node that heard late of a removal may have made and removed the folder again, empty.
  for (const Fate* top : own) {
    std::map<std::string, Fate> chosen{{path, *top}};
    chosen[path].path = path;
    if (!is_folder_put(top->op)) return {chosen[path]};
    Time floor = 0;
    for (const Fate* other : own) {
      if (other->since < top->since) floor = std::max(floor, other->since);
    }
    std::vector<const Fate*> inside;
    for (const auto& [inner, fate] : entries_below(past_, path)) {
      if (fate.state == State::removed && fate.since > floor && fate.since <= top->since)
        inside.push_back(&fate);
    }
    std::ranges::stable_sort(inside, std::greater(), &Fate::since);
    for (Time earliest = top->since; const Fate* fate : inside) {
      if (earliest - fate->since > kOneSweep) break;
      earliest = fate->since;
      const auto parent = chosen.find(std::string(parent_path(fate->path)));
      if (parent != chosen.end() && is_folder_put(parent->second.op))
        chosen.emplace(fate->path, *fate);
    }
    if (chosen.size() == 1 && top != own.back()) continue;
    std::vector<Fate> found;
    found.reserve(chosen.size());
    for (auto& [inner, fate] : chosen) found.push_back(std::move(fate));
    return found;
  }
  return {};
}

std::string without_history(const std::string& path) {
  std::string plain;
  for (const std::string_view name : split(path, '/')) {
    if (name != kHistoryName) plain = join_path(plain, name);
  }
  return plain;
}

}  // namespace ckptfs::remote
