#include "remote/pull.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "ops/draft.h"
#include "store/store.h"

namespace ckptfs::remote {
namespace {

// Files are packed once this much waits, so that the next can use their blocks.
constexpr uint64_t kMostUnpackedPull = 4 * kMiB;

bool needs_fetching(const Arrival& arrival) {
  return !arrival.is_here && arrival.entry->has_data();
}

class Puller {
 public:
  Puller(Tree& tree, Remote& remote)
      : tree_(tree), store_(tree.store()), remote_(remote), reader_(store_, remote) {}

  void show(const Progress& progress) const {
    if (progress) progress(done_, total_);
  }

  PullReport run(const std::string& top) {
    const uint64_t fetched_before = remote_.bytes_fetched();
    remote_.connect(false);
    std::unique_lock turn(Remotes::of(tree_).names_turn());
    const std::shared_ptr<const Catalog> catalog = remote_.refresh();
    Incoming incoming =
        survey_incoming(*store_.index.read(), remote_.id(), *catalog, top, Intake::pull);
    turn.unlock();
    require_something_under(top, *catalog);
    report_.conflicts = incoming.conflicts;
    report_.kept = incoming.kept;
    report_.problems = catalog->damage();
    for (const IncomingTag& tag : incoming.tags) {
      for (const Arrival& one : tag.arrivals) total_ += needs_fetching(one) ? one.entry->size : 0;
    }
    for (IncomingTag& tag : incoming.tags) {
      try {
        pull_tag(tag);
      } catch (const Error& error) {
        const std::set<int> own_trouble{EBADMSG, EAGAIN, ENOTDIR, EROFS};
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
  void require_something_under(const std::string& top, const Catalog& catalog) const {
    const auto is_wanted = [&](const auto& path) {
      return path_below(top, path.first).has_value();
    };
    if (top.empty() || std::ranges::any_of(catalog.paths(), is_wanted)) return;
    if (!catalog.damage().empty()) fail_damaged("{}", catalog.damage().front());
    fail(ENOENT, "{} has no {}; `ckptfs mount --remote` shows what it has", remote_.url(), top);
  }

  void pull_tag(IncomingTag& tag) {
    std::vector<Arrival*> wanted;
    for (Arrival& arrival : tag.arrivals) {
      if (needs_fetching(arrival)) wanted.push_back(&arrival);
    }
    // Master weights come before their casts.
    std::ranges::stable_sort(wanted, std::greater(), [](Arrival* one) { return one->entry->size; });
    std::optional<ops::Draft> draft;
    if (!wanted.empty()) {
      draft.emplace(tree_, wanted.front()->entry->file.hex());
      fetch_files(
          wanted,
          tree_.make(draft->directory(), draft->name(), ops::own_node(S_IFDIR | S_IRWXU)).ino);
    }
    const std::lock_guard turn(Remotes::of(tree_).names_turn());
    place_arrivals(tree_, remote_, tag, Intake::pull);
    const uint64_t files_before = report_.files;
    for (const Arrival& arrival : tag.arrivals) {
      if (arrival.is_here || arrival.entry->kind == Entry::Kind::folder) continue;
      ++report_.files;
      report_.logical_bytes += arrival.entry->size;
    }
    if (report_.files > files_before) report_.tags.push_back(tag.path);
  }

  void fetch_files(const std::vector<Arrival*>& wanted, Ino folder) {
    std::vector<Arrival*> unpacked;
    uint64_t unpacked_bytes = 0;
    for (size_t i = 0, prepared = 0; i < wanted.size(); ++i) {
      if (i == prepared) prepared += fetch_ahead(std::span(wanted).subspan(i));
      Arrival& arrival = *wanted[i];
      // A file's name helps to choose its base.
      std::string name(base_name(arrival.path));
      for (size_t n = i; tree_.lookup(folder, name); n += wanted.size()) name = std::to_string(n);
      arrival.fetched = tree_.make(folder, name, ops::own_node(S_IFREG | S_IRUSR | S_IWUSR)).ino;
      copy_file(*arrival.entry, arrival.fetched);
      unpacked.push_back(&arrival);
      unpacked_bytes += arrival.entry->size;
      if (unpacked_bytes < kMostUnpackedPull && i + 1 < wanted.size()) continue;
      pack_files(std::exchange(unpacked, {}));
      unpacked_bytes = 0;
    }
  }

  // Starts on one large file or several small ones, and returns how many.
  size_t fetch_ahead(std::span<Arrival* const> files) {
    size_t count = 1;
    uint64_t bytes = files[0]->entry->size;
    for (; count < std::min<size_t>(files.size(), remote_.pool().size()); ++count) {
      bytes += files[count]->entry->size;
      if (bytes > kMostUnpackedPull) break;
    }
    remote_.pool().for_each(count, [&](size_t i) { reader_.fetch_ahead(files[i]->entry->file); });
    return count;
  }

  void copy_file(const Entry& entry, Ino to) {
    const auto view = reader_.open(entry.file, entry.version, entry.size);
    const std::unique_ptr<Handle> file = tree_.open(to, O_WRONLY);
    ReadAhead ahead;
    for (uint64_t offset = 0; offset < entry.size;) {
      remote_.require_uncancelled();
      const Slices slices = view->read_slices(offset, kMiB, &ahead);
      Buffer bytes(kMiB);
      bytes.resize(copy_slices(slices, bytes.span()));
      file->write(offset, bytes.view());
      offset += bytes.size();
      done_ += bytes.size();
    }
    file->flush();
  }

  void pack_files(const std::vector<Arrival*>& files) {
    std::exception_ptr trouble;
    try {
      tree_.sync([this](uint64_t, uint64_t) { remote_.require_uncancelled(); });
    } catch (const Error&) {
      trouble = std::current_exception();  // It may be another file's.
    }
    for (const Arrival* file : files) {
      const auto manifest =
          store_.contents.open(tree_.attributes(file->fetched).content)->manifest();
      if (!manifest && trouble) std::rethrow_exception(trouble);
      if (manifest) note_twins(*manifest, file->entry->file);
      reader_.forget_fetched(file->entry->file);
    }
  }

  // Later pulls then skip these blocks, and later pushes build on them.
  void note_twins(const Manifest& own, const Digest& file) {
    const FileRecord record = remote_.file_record(file);
    std::map<BlockId, BlockId> nodes;
    for (const auto ids : {&Manifest::blocks, &Manifest::layout_blocks}) {
      const size_t count = std::min((own.*ids).size(), (record.manifest.*ids).size());
      for (size_t i = 0; i < count; ++i) nodes.emplace((own.*ids)[i], (record.manifest.*ids)[i]);
    }
    store_.index.write([&](Db& db) { ledger::note_twins(db, remote_.id(), file, record, nodes); });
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
  if (tree.store().options.read_only) fail(EROFS, "the store is open read-only");
  // A file that is still staged has no version to compare.
  tree.sync(progress);
  Puller puller(tree, remote);
  PullReport report;
  remote.watch([&] { report = puller.run(top); }, [&] { puller.show(progress); });
  return report;
}

}  // namespace ckptfs::remote
