#include "remote/sync/pull.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/names.h"
#include "ops/draft.h"
#include "remote/log.h"
#include "remote/read/reference.h"
#include "remote/remotes.h"
#include "remote/sync/file_uploader.h"
#include "remote/sync/mirror.h"

namespace ckptfs::remote {
namespace {

using Fate = SharedFolder::Fate;

// Files are packed once this much waits, so that the next can use their blocks.
constexpr uint64_t kMostUnpackedPull = 4 * kMiB;

struct IncomingTag {
  std::string path;
  Time written = 0;
  Paths paths;
  std::vector<Fate> revived;
  std::vector<Fate> missing;  // files and links that are not here, or not with their bytes
};

class Puller {
 public:
  Puller(Tree& tree, Remote& remote)
      : tree_(tree), store_(tree.store()), remote_(remote), reader_(store_, remote) {}

  void show(const Progress& progress) const {
    if (progress) progress(done_, total_);
  }

  PullReport run(std::string top) {
    const uint64_t fetched_before = remote_.bytes_fetched();
    remote_.connect(false);
    const Merged merged(store_, id_of(store_, remote_), remote_.url(), Log(remote_).refresh());
    // Only kept weights are really listed in a .history.
    if (merged.folder->find(top) == nullptr) top = without_history(top);
    report_.problems = merged.catalog->damage();
    report_.conflicts = merged.folder->conflicts_under(top);
    std::vector<IncomingTag> tags = survey(merged, top);
    remember(tree_, {merged.remote, merged.url});
    BlockFinder finder(store_, remote_, reader_);
    report_.repairs =
        store_.mend_known_damage([&](const BlockRecord& block) { return finder.fetch(block); },
                                 [&](uint64_t) { remote_.require_uncancelled(); });
    for (const IncomingTag& tag : tags) {
      for (const Fate& file : tag.missing) total_ += file.op->size;
    }
    for (const IncomingTag& tag : tags) {
      try {
        pull_tag(merged, tag);
      } catch (const Error& error) {
        const std::set<int> own_trouble{EBADMSG, ENOTDIR, EROFS};
        if (!own_trouble.contains(error.code())) throw;
        report_.problems.push_back(
            fmt::format("{} was not pulled: {}", tag.path.empty() ? "." : tag.path, error.what()));
      }
    }
    tree_.sync_names();
    report_.fetched_bytes = remote_.bytes_fetched() - fetched_before;
    return report_;
  }

 private:
  // Oldest first, and those that only lose names last.
  std::vector<IncomingTag> survey(const Merged& merged, const std::string& top) {
    std::map<std::string, IncomingTag> tags;
    const auto tag_of = [&](const std::string& path, bool is_folder) -> IncomingTag& {
      std::string name(checkpoint::likely_tag_of(path, is_folder));
      return tags.try_emplace(name, IncomingTag{name, INT64_MAX}).first->second;
    };
    const auto want = [&](IncomingTag& tag, const Fate& file) {
      if (file.op == nullptr || file.op->kind == Operation::Kind::folder) return;
      tag.missing.push_back(file);
      tag.written = std::min(tag.written, file.op->time);
    };
    const Paths paths = paths_under(store_, merged, top);
    const IndexView index = store_.read();
    for (const std::string& path : paths) {
      const SharedFolder::Node* node = merged.folder->find(path);
      const std::optional<Inode> here = index.resolve(path);
      IncomingTag& tag =
          tag_of(path, node != nullptr ? node->is_folder() : !here || S_ISDIR(here->mode));
      tag.paths.insert(path);
      if (node != nullptr && !node->is_folder() && is_missing(index, merged, *node->op))
        want(tag, {node->op, path});
    }
    for (const Fate& past : to_revive(merged, top)) {
      IncomingTag& tag =
          tag_of(past.path, past.op == nullptr || past.op->kind == Operation::Kind::folder);
      tag.revived.push_back(past);
      want(tag, past);
    }
    std::vector<IncomingTag> ordered;
    ordered.reserve(tags.size());
    for (auto& [path, tag] : tags) ordered.push_back(std::move(tag));
    std::ranges::stable_sort(ordered, {}, [](const IncomingTag& tag) {
      return std::pair(tag.written, ~tag.path.size());
    });
    return ordered;
  }

  static bool is_missing(const IndexView& index, const Merged& merged, const Operation& op) {
    if (merged.catalog->find(op.key) == nullptr) return false;
    const std::optional<FeedEntry> entry = index.feed_entry(op.key);
    const std::optional<Inode> own = entry ? index.find(entry->ino) : std::nullopt;
    return !own || Reference::of(index, own->content) ||
           (entry->source == merged.remote && (op.saved > entry->saved || op.size != own->size));
  }

  std::vector<Fate> to_revive(const Merged& merged, const std::string& top) {
    const SharedFolder& theirs = merged.catalog->folder();
    if (!top.empty() && theirs.find(top) == nullptr) {
      std::vector<Fate> past = theirs.past(top);
      if (past.empty() && !merged.catalog->damage().empty())
        fail_damaged("{}", merged.catalog->damage().front());
      if (past.empty())
        fail(ENOENT, "{} has no {}; `ckptfs mount --remote` shows what it has", remote_.url(), top);
      if (merged.folder->find(top) == nullptr) return past;
      report_.kept.push_back(top);
      return {};
    }
    // What has been deleted here, but not yet there.
    std::vector<Fate> found;
    for (const auto& [path, node] : theirs.nodes()) {
      if (!path_below(top, path) || node.op == nullptr) continue;
      const SharedFolder::State state = merged.folder->fate_of(node.op->key).state;
      if (state == SharedFolder::State::live) continue;
      if (merged.folder->find(path) == nullptr) {
        found.push_back({node.op, path});
      } else if (!node.is_folder()) {
        report_.kept.push_back(path);
      }
    }
    return found;
  }

  void pull_tag(const Merged& merged, const IncomingTag& tag) {
    std::vector<Fate> wanted;
    std::ranges::copy_if(tag.missing, std::back_inserter(wanted),
                         [](const Fate& one) { return one.op->has_data(); });
    // Master weights come before their casts.
    std::ranges::stable_sort(wanted, std::greater(), [](const Fate& one) { return one.op->size; });
    Arrivals arrivals{.keeps_unsent = true, .revived = tag.revived};
    std::optional<ops::Draft> draft;
    if (!wanted.empty()) {
      draft.emplace(tree_, wanted.front().op->file.object.hex());
      fetch_files(wanted,
                  tree_.make(draft->directory(), draft->name(), own_node(S_IFDIR | S_IRWXU)).ino,
                  arrivals);
    }
    const auto is_here = [&](const std::string& path) {
      return store_.read().resolve(path).has_value();
    };
    std::vector<std::string> leaving;
    std::ranges::copy_if(tag.paths, std::back_inserter(leaving), [&](const std::string& path) {
      return merged.folder->find(path) == nullptr && is_here(path);
    });
    Paths waiting;
    Remotes::of(tree_).change_names_alone(
        [&] { waiting = take_in(tree_, merged, tag.paths, arrivals); });
    report_.name_changes += leaving.size() - std::ranges::count_if(leaving, is_here);
    const uint64_t files_before = report_.files;
    for (const Fate& file : tag.missing) {
      if (waiting.contains(file.path) && !is_here(file.path)) {
        report_.problems.push_back(
            fmt::format("{} was not pulled: something here is in its way", file.path));
      } else if (waiting.contains(file.path)) {
        report_.kept.push_back(file.path);
      } else {
        ++report_.files;
        report_.logical_bytes += file.op->size;
      }
    }
    if (report_.files > files_before) report_.tags.push_back(tag.path);
  }

  void fetch_files(const std::vector<Fate>& wanted, Ino folder, Arrivals& arrivals) {
    std::vector<const Operation*> unpacked;
    uint64_t unpacked_bytes = 0;
    for (size_t i = 0, prepared = 0; i < wanted.size(); ++i) {
      if (i == prepared) prepared += fetch_ahead(std::span(wanted).subspan(i));
      const Operation& op = *wanted[i].op;
      // A file's name helps to choose its base.
      std::string name(base_name(wanted[i].path));
      for (size_t n = i; tree_.lookup(folder, name); n += wanted.size()) name = std::to_string(n);
      const Ino ino = tree_.make(folder, name, own_node(S_IFREG | S_IRUSR | S_IWUSR)).ino;
      arrivals.fetched[op.key] = ino;
      copy_file(op, ino);
      unpacked.push_back(&op);
      unpacked_bytes += op.size;
      if (unpacked_bytes < kMostUnpackedPull && i + 1 < wanted.size()) continue;
      tree_.pack(folder, [this](uint64_t, uint64_t) { remote_.require_uncancelled(); });
      for (const Operation* packed : std::exchange(unpacked, {})) {
        // Later pulls then skip these blocks, and later pushes build on them.
        if (const auto manifest = tree_.view(arrivals.fetched[packed->key])->manifest()) {
          note_local_copy(store_, remote_, packed->file, *manifest);
        }
        reader_.forget_fetched(packed->file);
      }
      unpacked_bytes = 0;
    }
  }

  // Starts on one large file or several small ones, and returns how many.
  size_t fetch_ahead(std::span<const Fate> files) {
    size_t count = 1;
    uint64_t bytes = files[0].op->size;
    for (; count < std::min<size_t>(files.size(), remote_.pool().size()); ++count) {
      bytes += files[count].op->size;
      if (bytes > kMostUnpackedPull) break;
    }
    remote_.pool().for_each(count, [&](size_t i) { reader_.fetch_ahead(files[i].op->file); });
    return count;
  }

  // Holes stay holes, and an unfinished file stays so.
  void copy_file(const Operation& op, Ino to) {
    const auto view = reader_.open(op.file, op.size);
    RangeSet holes;
    for (const Range& hole : remote_.file_record(op.file).manifest.unwritten) holes.add(hole);
    const std::unique_ptr<Handle> file = tree_.open(to, O_WRONLY);
    if (op.flaw == Flaw::unwritten) file->truncate(op.size);
    ReadAhead ahead;
    Buffer bytes(kMiB);
    for (const Range& range : holes.outside({0, op.size})) {
      for (uint64_t offset = range.begin; offset < range.end; offset += kMiB) {
        remote_.require_uncancelled();
        const size_t size = copy_slices(
            view->read_slices(offset, std::min(kMiB, range.end - offset), &ahead), bytes.span());
        file->write(offset, bytes.view().first(size));
        done_ += size;
      }
    }
    file->truncate(op.size);
    if (flaw_for_reader(op) == Flaw::interrupted) file->mark_interrupted();
    file->flush();
  }

  Tree& tree_;
  Store& store_;
  Remote& remote_;
  RemoteReader reader_;
  PullReport report_;
  std::atomic<uint64_t> done_ = 0;
  std::atomic<uint64_t> total_ = 0;
};

}  // namespace

PullReport pull(Tree& tree, Remote& remote, const std::string& top, const Progress& progress) {
  if (tree.store().options().read_only) fail(EROFS, "the store is open read-only");
  report_mending_to(tree.store(), remote);
  Puller puller(tree, remote);
  PullReport report;
  remote.watch([&] { report = puller.run(top); }, [&] { puller.show(progress); });
  if (Mirror* mirror = Remotes::of(tree).mirror()) mirror->recheck();
  return report;
}

}  // namespace ckptfs::remote
