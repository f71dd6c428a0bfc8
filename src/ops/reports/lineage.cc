#include "ops/reports/lineage.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/names.h"
#include "checkpoint/thinning/record.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

struct HeldContent {
  ContentId id;
  uint64_t size;
  size_t depth;  // of its file below the tag; 0 for a loose file
};

void add_held_contents(Tree& tree, const Inode& inode, size_t depth,
                       std::vector<HeldContent>& held) {
  if (S_ISREG(inode.mode) && inode.content != 0) held.push_back({inode.content, inode.size, depth});
  if (!S_ISDIR(inode.mode)) return;
  for (const DirectoryEntry& entry : tree.list(inode.ino)) {
    if (const auto child = tree.lookup(inode.ino, entry.name)) {
      add_held_contents(tree, *child, depth + 1, held);
    }
  }
}

class LineageTracer {
 public:
  LineageTracer(Tree& tree, std::vector<Descent>& tags)
      : tree_(tree), tags_(tags), contents_(tags.size()) {
    for (size_t i = 0; i < tags.size(); ++i) {
      const checkpoint::FoundTag& checkpoint = tags[i].checkpoint;
      place_by_path_[checkpoint.path] = i;
      try {
        tags[i].provenance = checkpoint::provenance_of(tree, checkpoint.inode.ino);
        add_held_contents(tree, checkpoint.inode, 0, contents_[i]);
      } catch (const Error& error) {
        if (error.code() != ENOENT) throw;  // Rotation may delete a tag at any time.
      }
    }
    // A snapshot stands for the files that it shares only once their source is gone.
    for (const bool derived : {false, true}) {
      for (size_t i = 0; i < tags.size(); ++i) {
        if (tags[i].provenance.has_value() != derived) continue;
        for (const HeldContent& content : contents_[i]) holder_.emplace(content.id, i);
      }
    }
  }

  void link() {
    std::map<std::string_view, size_t> last_of_series;
    for (size_t i = 0; i < tags_.size(); ++i) {
      Descent& tag = tags_[i];
      const std::vector<std::string> inputs =
          tag.provenance ? tag.provenance->inputs : std::vector<std::string>();
      const bool has_input =
          !inputs.empty() && inputs[0] != tag.checkpoint.path && still_exists(inputs[0]);
      tag.base = has_input ? inputs[0] : nearest_by_content(i);
      const auto [last, is_first] = last_of_series.try_emplace(tag.series, i);
      if (!tag.base && !is_first) tag.base = tags_[last->second].checkpoint.path;
      last->second = i;
      if (tag.base) add_parent(i, *tag.base);
      for (const std::string& input : inputs) add_parent(i, input);
    }
  }

 private:
  // Anyone may write the attribute that inputs come from, so `path` may be no path at all.
  bool still_exists(const std::string& path) {
    try {
      const Inode inode = find_path(tree_, path);
      return S_ISDIR(inode.mode) || S_ISREG(inode.mode);
    } catch (const Error& error) {
      if (error.is_unreadable()) throw;
      return false;
    }
  }

  void add_parent(size_t child, const std::string& path) {
    const auto found = place_by_path_.find(path);
    if (found == place_by_path_.end() || found->second == child) return;
    std::vector<size_t>& parents = tags_[child].parents;
    if (std::ranges::count(parents, found->second) == 0) parents.push_back(found->second);
  }

  // Each file votes with its size.
  std::optional<std::string> nearest_by_content(size_t tag) {
    std::map<std::string, uint64_t> votes;
    for (const HeldContent& content : contents_[tag]) {
      votes[source_of(tag, content).value_or("")] += content.size;
    }
    if (votes.empty()) return std::nullopt;
    const std::string& winner =
        std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
    return winner.empty() ? std::nullopt : std::optional(winner);
  }

  std::optional<std::string> source_of(size_t tag, const HeldContent& content) {
    ContentId source = content.id;
    if (holder_.at(source) == tag) {
      source = tree_.store().read().content(content.id).value_or(ContentInfo()).predecessor;
    }
    if (source == 0) return std::nullopt;
    const auto holder = holder_.find(source);
    if (holder == holder_.end()) return unlisted_tag_with(source, content.depth);
    // A run that was copied in out of order is packed against later steps, but not descended
    // from them.
    const Descent& other = tags_[holder->second];
    if (holder->second >= tag && other.series == tags_[tag].series) return std::nullopt;
    return other.checkpoint.path;
  }

  std::optional<std::string> unlisted_tag_with(ContentId content, size_t depth) {
    const auto path = tree_.store().read().path_of_content(content);
    const auto file = path ? tree_.resolve(*path) : std::nullopt;
    if (!file || file->content != content) return std::nullopt;
    std::string_view tag = *path;
    for (; depth > 0 && !parent_path(tag).empty(); --depth) tag = parent_path(tag);
    return std::string(tag);
  }

  Tree& tree_;
  std::vector<Descent>& tags_;
  std::vector<std::vector<HeldContent>> contents_;
  std::map<std::string, size_t> place_by_path_;
  std::unordered_map<ContentId, size_t> holder_;
};

std::string series_of_tag(std::string_view path) {
  const checkpoint::StepName name = checkpoint::place_in_series(base_name(path));
  std::string_view run = parent_path(path);
  if (base_name(run) == kHistoryName) run = parent_path(run);
  return name.steps.empty() ? std::string(path) : join_path(run, name.series);
}

// Oldest first.
std::vector<Descent> tags_under(Tree& tree, const std::string& path) {
  std::vector<Descent> tags;
  const auto keep = [&](const checkpoint::FoundTag& found) {
    Descent& tag =
        tags.emplace_back(Descent{.checkpoint = found, .series = series_of_tag(found.path)});
    checkpoint::obstacle_to([&] {
      const auto record = checkpoint::thinning_of(tree, found.inode);
      const bool is_kept =
          record && record->dropped.empty() && base_name(parent_path(found.path)) == kHistoryName;
      if (record && (found.is_thinned || is_kept)) tag.unclassified = record->unclassified;
      tag.is_weights_only = found.is_thinned || (is_kept && tag.unclassified.empty());
    });
    return true;
  };
  checkpoint::visit_checkpoints(tree, path, checkpoint::Newest::by_step, keep,
                                checkpoint::SearchDepth::every_folder);
  std::ranges::reverse(tags);
  return tags;
}

std::vector<Descent> kept_tags_under(Tree& tree, const std::string& path) {
  std::vector<std::string> folders;
  const Ino top = find_path(tree, path).ino;
  tree.store().read().walk(top, [&](const std::string& inner, const Inode& inode) {
    if (S_ISDIR(inode.mode) && base_name(inner) == kHistoryName && !is_in_draft(inner))
      folders.push_back(join_path(path, inner));
  });
  std::vector<Descent> tags;
  for (const std::string& folder : folders) {
    checkpoint::obstacle_to(
        [&] { std::ranges::move(tags_under(tree, folder), std::back_inserter(tags)); });
  }
  std::ranges::stable_sort(tags, {}, [](const Descent& tag) { return tag.checkpoint.written; });
  return tags;
}

}  // namespace

std::vector<Descent> trace_lineage(Tree& tree, const std::string& path) {
  std::vector<Descent> listed = tags_under(tree, path);
  std::vector<Descent> tags;
  auto next = listed.begin();
  for (Descent& kept : kept_tags_under(tree, path)) {
    while (next != listed.end() && next->checkpoint.written < kept.checkpoint.written)
      tags.push_back(std::move(*next++));
    tags.push_back(std::move(kept));
  }
  std::move(next, listed.end(), std::back_inserter(tags));
  LineageTracer(tree, tags).link();
  return tags;
}

std::vector<size_t> parents_first(const std::vector<Descent>& tags) {
  std::vector<size_t> order;
  std::vector<bool> is_met(tags.size());
  for (size_t start = 0; start < tags.size(); ++start) {
    if (is_met[start]) continue;
    is_met[start] = true;
    for (std::vector<size_t> trail{start}; !trail.empty();) {
      const std::vector<size_t>& parents = tags[trail.back()].parents;
      const auto next = std::ranges::find_if(parents, [&](size_t one) { return !is_met[one]; });
      if (next == parents.end()) {
        order.push_back(trail.back());
        trail.pop_back();
      } else {
        is_met[*next] = true;
        trail.push_back(*next);
      }
    }
  }
  return order;
}

}  // namespace ckptfs::ops
