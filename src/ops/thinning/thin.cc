#include "ops/thinning/thin.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/latest.h"
#include "checkpoint/provenance.h"
#include "checkpoint/series.h"
#include "ops/thinning/thinned_files.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

using checkpoint::FoundTag;

// What the store's links and `latest` files lead to.
class Pointers {
 public:
  explicit Pointers(Tree& tree) {
    std::vector<std::pair<std::string, Inode>> found;
    tree.store().read().walk(kRootIno, [&](const std::string& path, const Inode& inode) {
      const bool is_latest =
          S_ISREG(inode.mode) && base_name(path) == "latest" && inode.size < kKiB;
      if (S_ISLNK(inode.mode) || is_latest) found.emplace_back(path, inode);
    });
    for (auto& [path, inode] : found) {
      if (S_ISREG(inode.mode)) {
        checkpoint::obstacle_to([&, ino = inode.ino, &target = inode.target] {
          target = checkpoint::read_as_text(*tree.view(ino), "latest");
          target.erase(target.find_last_not_of(" \t\r\n") + 1);
        });
      }
      if (!inode.target.empty()) add(tree, path, inode.target);
    }
  }

  // The path of one that leads to the tag or into it from outside, or "".
  std::string to(const std::string& tag) const {
    for (auto at = by_target_.lower_bound(tag);
         at != by_target_.end() && at->first.starts_with(tag); ++at) {
      if (path_below(tag, at->first) && !path_below(tag, at->second)) return at->second;
    }
    return "";
  }

 private:
  void add(Tree& tree, const std::string& path, const std::string& target) {
    const auto note = [&](const std::string& way) {
      const std::optional<Inode> reached = follow_path(tree, kRootIno, way);
      if (!reached) return false;
      for (const std::string& end : tree.store().read().paths_of(reached->ino))
        by_target_.emplace(end, path);
      return true;
    };
    if (!target.starts_with('/') && note(join_path(parent_path(path), target))) return;
    // It passes through the mount point, which may since have moved.
    const std::string plain = std::filesystem::path(target).lexically_normal();
    for (size_t at = plain.find('/'); at != plain.npos; at = plain.find('/', at + 1)) {
      if (at + 1 < plain.size() && note(plain.substr(at + 1))) return;
    }
  }

  std::multimap<std::string, std::string> by_target_;
};

// Decides which tags stay whole. It must be asked about them newest first.
class Sparing {
 public:
  Sparing(Tree& tree, const ThinOptions& options, const std::vector<FoundTag>& tags)
      : tree_(tree), options_(options), pointers_(tree) {
    for (const FoundTag& tag : tags) {
      Time& last = runs_[std::string(parent_path(tag.path))].last_written;
      if (can_resume(tag)) last = std::max(last, tag.written);
    }
  }

  std::string why_whole(const FoundTag& tag) {
    if (!tag.why_incomplete.empty()) return "it is incomplete: " + tag.why_incomplete;
    const std::vector<uint64_t> steps = checkpoint::place_in_series(base_name(tag.path)).steps;
    if (is_among_newest(tag, steps))
      return fmt::format("it is among the newest {}", options_.keep_state);
    const std::optional<checkpoint::Provenance> origin =
        checkpoint::provenance_of(tree_, tag.inode.ino);
    if (tag.inode.frozen || (origin && origin->made_by == checkpoint::kSnapshotCommand))
      return "it is a snapshot";
    if (const std::string link = pointers_.to(tag.path); !link.empty())
      return link + " points to it";
    if (!S_ISDIR(tag.inode.mode) && tag.inode.links > 1)
      return "it has another name, as a hard link";
    if (!S_ISDIR(tag.inode.mode) && tree_.resolve(tag.path).value_or(Inode()).ino != tag.inode.ino)
      return "it is a link";
    if (options_.keep_every != 0 && !steps.empty() && steps.back() % options_.keep_every == 0) {
      return fmt::format("its step is a multiple of {}", options_.keep_every);
    }
    return "";
  }

 private:
  struct Run {
    Time last_written = 0;
    bool has_last_written = false;
    uint32_t newest = 0;
    std::set<std::vector<uint64_t>> newest_steps;
  };

  static bool can_resume(const FoundTag& tag) {
    return tag.why_incomplete.empty() && !tag.is_thinned && !tag.lacks_trainer_state &&
           tag.made_by.empty() && tag.why_not_resumable.empty();
  }

  bool is_among_newest(const FoundTag& tag, const std::vector<uint64_t>& steps) {
    Run& run = runs_[std::string(parent_path(tag.path))];
    // The loose files of one save count once.
    if (!tag.partners.empty() && run.newest_steps.contains(steps)) return true;
    // A run that went back and carried on has its last save at a lower step.
    const bool is_last =
        options_.keep_state > 0 && !run.has_last_written && tag.written == run.last_written;
    if (!can_resume(tag) || (run.newest >= options_.keep_state && !is_last)) return false;
    // One that cannot be read stays too, but does not count.
    if (!checkpoint::obstacle_to([&] { checkpoint::require_readable(tree_, tag.inode); }).empty())
      return true;
    run.has_last_written |= is_last;
    run.newest_steps.insert(steps);
    ++run.newest;
    return true;
  }

  Tree& tree_;
  const ThinOptions& options_;
  const Pointers pointers_;
  std::map<std::string, Run> runs_;
};

class Thinner {
 public:
  Thinner(Tree& tree, const ThinOptions& options) : tree_(tree), options_(options) {}

  ThinReport run(const std::string& folder) && {
    std::vector<FoundTag> tags;
    checkpoint::visit_checkpoints(
        tree_, folder, checkpoint::Newest::by_step,
        [&](const FoundTag& tag) {
          tags.push_back(tag);
          return true;
        },
        checkpoint::SearchDepth::every_folder);
    Sparing sparing(tree_, options_, tags);
    for (const FoundTag& tag : tags) {
      report_.tags.push_back({.path = tag.path, .why_whole = sparing.why_whole(tag)});
      if (!report_.tags.back().why_whole.empty()) whole_.insert(tag.path);
    }
    // Oldest first makes the best deltas.
    std::ranges::reverse(tags);
    std::ranges::reverse(report_.tags);
    for (size_t i = 0; i < tags.size(); ++i) {
      if (options_.progress) options_.progress(i, tags.size());
      if (report_.tags[i].why_whole.empty()) attempt(tags[i], report_.tags[i]);
    }
    std::erase_if(report_.tags, [](const ThinnedTag& tag) { return tag.path.empty(); });
    return std::move(report_);
  }

 private:
  void attempt(const FoundTag& tag, ThinnedTag& result) {
    try {
      thin_one(tag, result);
    } catch (const Error& error) {
      if (error.code() == ECANCELED) throw;
      result.failure = error.what();
    }
  }

  // "" unless one of the files of its save has to stay whole.
  std::string why_partners_stay(const FoundTag& tag) const {
    for (const std::string& name : tag.partners) {
      if (whole_.contains(join_path(parent_path(tag.path), name)))
        return name + " of the same save stays whole";
    }
    return "";
  }

  void thin_one(const FoundTag& tag, ThinnedTag& result) {
    const bool is_loose = !S_ISDIR(tag.inode.mode);
    if (done_.contains(tag.path)) return result.path.clear();
    result.why_whole = tag.is_thinned ? "it has only its weights left" : why_partners_stay(tag);
    if (!result.why_whole.empty()) return;
    const std::string root_path = checkpoint::thinning_root(tag.path, tag.inode);
    const Ino root = is_loose ? find_path(tree_, root_path).ino : tag.inode.ino;
    std::vector<std::string> names{std::string(base_name(tag.path))};
    names.insert(names.end(), tag.partners.begin(), tag.partners.end());
    const checkpoint::ThinningPlan plan = is_loose ? checkpoint::plan_thinning(tree_, root, names)
                                                   : checkpoint::plan_thinning(tree_, root);
    for (const std::string& name : tag.partners) done_.insert(join_path(root_path, name));
    result.record = plan.record();
    if (plan.dropped.empty()) {
      result.why_whole = "it has no training state that is sure to be such";
      return;
    }
    std::vector<ContentId> dropped;
    for (const checkpoint::TagFile& file : plan.dropped) {
      result.lost_bytes += file.inode.size;
      dropped.push_back(file.inode.content);
    }
    for (const auto& [path, size] : result.record.added)
      result.lost_bytes -= std::min(size, result.lost_bytes);
    const uint64_t freed = tree_.store().bytes_needed_only_by(dropped);
    if (!options_.dry_run) carry_out(plan, root, is_loose);
    report_.freed_bytes += freed;
  }

  void carry_out(const checkpoint::ThinningPlan& plan, Ino root, bool is_loose) {
    // Weights that cannot be read may still be had from their masters.
    for (const checkpoint::TagFile& file : plan.staying) {
      ReadAhead ahead;
      for (uint64_t offset = 0; file.view && offset < file.view->size(); offset += kMiB) {
        file.view->read_slices(offset, kMiB, &ahead);
        if (options_.progress) options_.progress(offset, file.view->size());
      }
    }
    const ThinnedFiles files(tree_, plan, is_loose, options_.progress);
    std::vector<ContentId> weights;
    tree_.edit([&](TreeEdit& edit) {
      files.apply(edit, root, true);
      const auto add = [&](const std::string& path) {
        const NameAt at = name_below(edit, root, path);
        weights.push_back(edit.lookup(at.directory, at.name).value_or(Inode()).content);
      };
      for (const auto& file : plan.added) add(file.path);
      for (const auto& file : plan.staying) add(file.path);
    });
    tree_.sync_names();
    try {
      tree_.store().pack(weights, options_.progress);
    } catch (const Error& error) {
      // The tag is thinned and durable. `status` reports what packing has yet to do.
      if (error.code() == ECANCELED) throw;
    }
  }

  Tree& tree_;
  const ThinOptions& options_;
  ThinReport report_;
  std::set<std::string> whole_;
  std::set<std::string> done_;  // as partners of another
};

}  // namespace

ThinReport thin(Tree& tree, const std::string& folder, const ThinOptions& options) {
  if (Tree::is_virtual(find_path(tree, folder).ino)) fail(EROFS, "virtual files are read-only");
  if (!options.dry_run && tree.store().options().read_only)
    fail(EROFS, "the store is open read-only");
  return Thinner(tree, options).run(folder);
}

}  // namespace ckptfs::ops
