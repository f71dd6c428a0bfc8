#include "remote/sync/outgoing.h"

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::remote {
namespace {

using State = SharedFolder::State;

// No log is that large when it is first seen, whatever its name.
constexpr uint64_t kSmallestUnnamedState = 64 * kMiB;

// A version that another node has ended is still sent once, so that the history has it.
bool is_worth_sending(const Merged& merged, const Merged::Unsent& unsent,
                      const SharedFolder::Fate& fate) {
  if (fate.state == State::live || fate.state == State::name_change || unsent.sent != nullptr)
    return true;
  // This store's own `rm -r` may take a file that it still shows, if another node moved it there.
  return (fate.ended_by != unsent.op.writer || unsent.has_name) &&
         unsent.entry.holder != merged.remote;
}

bool is_pointer(const Outgoing& change) {
  const Operation& op = change.op();
  return op.kind == Operation::Kind::link ||
         (op.kind == Operation::Kind::file && !change.is_state() &&
          base_name(change.path).starts_with("latest"));
}

// A folder without a step in its name takes in the folders below it that change with it.
void join_nested(std::map<std::string, OutgoingTag>& tags) {
  for (auto& [path, tag] : tags) {
    const auto is_own_work = [](const Outgoing& change) {
      return change.op().kind != Operation::Kind::folder;
    };
    if (path.empty() || std::ranges::none_of(tag.changes, is_own_work)) continue;
    for (auto& [inner_path, inner] : entries_below(tags, path)) {
      const bool is_tag =
          std::ranges::any_of(split(inner_path.substr(path.size()), '/'), checkpoint::names_a_tag);
      if (is_tag) continue;
      std::ranges::move(std::exchange(inner.changes, {}), std::back_inserter(tag.changes));
    }
  }
}

}  // namespace

bool Outgoing::is_state() const {
  if (op().kind != Operation::Kind::file || checkpoint::is_log_path(path)) return false;
  const std::string_view name = base_name(path);
  return checkpoint::is_state_name(checkpoint::final_name_of(name).value_or(name)) ||
         checkpoint::is_safetensors_temporary(name) || op().size >= kSmallestUnnamedState;
}

uint64_t OutgoingTag::bytes() const {
  uint64_t total = 0;
  for (const Outgoing& change : changes) {
    const Operation* sent = change.unsent->sent;
    const bool has_bytes =
        sent != nullptr && sent->flaw != Flaw::writing && sent->saved == change.op().saved;
    total += has_bytes ? 0 : change.op().size;
  }
  return total;
}

bool OutgoingTag::has_live_state() const {
  return std::ranges::any_of(changes,
                             [](const Outgoing& one) { return one.is_live && one.is_state(); });
}

bool OutgoingTag::is_removal() const {
  return std::ranges::none_of(changes, &Outgoing::is_live) &&
         std::ranges::any_of(
             changes, [](const Outgoing& one) { return one.op().kind == Operation::Kind::remove; });
}

std::vector<OutgoingTag> outgoing_tags(Store& store, const Merged& merged, const std::string& top,
                                       const std::function<bool(const Outgoing&)>& is_apart) {
  std::map<std::string, OutgoingTag> folders;
  std::map<std::string, OutgoingTag> files;
  for (const Merged::Unsent& unsent : merged.unsent) {
    const SharedFolder::Fate& fate = merged.folder->fate_of(unsent.op.key);
    // Another node may have renamed what the user has named.
    const bool is_chosen = path_below(top, fate.path) || path_below(top, unsent.op.path);
    if (!is_chosen || !is_worth_sending(merged, unsent, fate)) continue;
    const Outgoing change{
        &unsent, fate.path, fate.state == State::live || fate.state == State::set_aside,
        unsent.op.kind == Operation::Kind::file && store.has_writer(unsent.entry.ino)};
    const bool is_log = unsent.op.kind == Operation::Kind::file &&
                        (checkpoint::is_log_path(change.path) || (is_apart && is_apart(change)));
    if (is_pointer(change) || is_log) {
      using enum OutgoingTag::Kind;
      files.try_emplace(change.path, OutgoingTag{change.path, is_pointer(change) ? pointer : log});
      files[change.path].changes.push_back(change);
      continue;
    }
    const std::string path(checkpoint::likely_tag_of(change.path, unsent.entry.is_folder));
    folders.try_emplace(path, OutgoingTag{path}).first->second.changes.push_back(change);
  }
  join_nested(folders);
  std::vector<OutgoingTag> tags;
  for (auto* group : {&folders, &files}) {
    for (auto& [path, tag] : *group) {
      std::ranges::stable_sort(tag.changes, {}, [](const Outgoing& one) { return one.op().time; });
      if (!tag.changes.empty()) tags.push_back(std::move(tag));
    }
  }
  std::ranges::stable_sort(tags, {}, &OutgoingTag::begun);
  return tags;
}

std::vector<Outgoing> prerequisites_of(const Merged& merged, const std::vector<OutgoingTag>& tags) {
  std::set<std::string_view> ways;
  std::set<uint64_t> own;
  for (const OutgoingTag& tag : tags) {
    for (const Outgoing& change : tag.changes) {
      own.insert(change.op().key);
      if (!change.op().is_put()) continue;
      for (std::string_view path :
           {std::string_view(change.path), std::string_view(change.op().path)}) {
        while (!path.empty() && ways.insert(path).second) path = parent_path(path);
      }
    }
  }
  std::vector<Outgoing> found;
  for (const Merged::Unsent& unsent : merged.unsent) {
    const SharedFolder::Fate& fate = merged.folder->fate_of(unsent.op.key);
    const bool is_folder = unsent.op.kind == Operation::Kind::folder && fate.state == State::live;
    const bool moves = unsent.op.kind > Operation::Kind::remove;
    const bool is_on_way = ways.contains(fate.path) || (moves && ways.contains(unsent.op.path));
    if ((is_folder || moves) && is_on_way && !own.contains(unsent.op.key))
      found.push_back({&unsent, fate.path, is_folder});
  }
  return found;
}

std::string why_waiting(const OutgoingTag& tag, const std::vector<const OutgoingTag*>& unsent,
                        const std::vector<const OutgoingTag*>& sent) {
  if (tag.kind != OutgoingTag::Kind::pointer && !tag.is_removal()) return "";
  // A pointer is taken to name the last save beside it that was begun before it. A rotation needs
  // any save beside it to have arrived, so that the remote never lists none.
  const auto is_save_beside = [&](const OutgoingTag* other) {
    return parent_path(other->path) == parent_path(tag.path) && other->has_live_state();
  };
  if (tag.is_removal() && std::ranges::any_of(sent, is_save_beside)) return "";
  const Time own = tag.changes.back().op().time;
  const auto last_save_in = [&](const std::vector<const OutgoingTag*>& tags) {
    const OutgoingTag* last = nullptr;
    for (const OutgoingTag* other : tags) {
      if (!is_save_beside(other) || other->begun() >= own) continue;
      if (last == nullptr || other->begun() > last->begun()) last = other;
    }
    return last;
  };
  const OutgoingTag* missing = last_save_in(unsent);
  const OutgoingTag* there = missing != nullptr ? last_save_in(sent) : nullptr;
  if (missing == nullptr || (there != nullptr && there->begun() > missing->begun())) return "";
  return "it waits for " + missing->path;
}

}  // namespace ckptfs::remote
