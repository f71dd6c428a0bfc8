#include "store/health/verify.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "store/health/suspects.h"

namespace ckptfs {
namespace {

bool has_lost_bytes(const formats::Tensor& tensor, const RangeSet& lost) {
  return !lost.inside({tensor.offset, tensor.offset + tensor.span()}).empty();
}

// Reads the store as it is on disk, and mends nothing.
class Verifier {
 public:
  Verifier(Core& core, BlockLock& lock, FetchBlock fetch, Progress progress)
      : core_(core),
        lock_(lock),
        progress_(std::move(progress)),
        as_stored_(core.folder, PackReader::Mends::nothing, core.repairs),
        as_mended_(core.folder, PackReader::Mends::in_memory, core.repairs),
        healer_(core.index, as_mended_, std::move(fetch)) {}

  HealthReport run() {
    if (const auto problem = core_.index.check_database()) {
      report_.problems.push_back(*problem);
      return report_;
    }
    if (!core_.index.check_journal(false)) report_.problems.emplace_back("the journal is damaged");
    {
      const BlockLock::Hold hold(lock_);
      total_ = block_table::decoded_bytes(*core_.index.read());
      const std::vector<PackId> packs = pack_table::sealed(*core_.index.read());
      for (const PackId pack : packs) check_blocks_of(pack);
    }
    // Without the lock, since this may ask a remote.
    lost_blocks_ = failing_among({bad_blocks_.begin(), bad_blocks_.end()},
                                 [&](BlockId id) { healer_.decode(id); });
    keep_suspects(core_, bad_blocks_);
    const std::vector<ContentId> contents = content_table::local(*core_.index.read());
    for (const ContentId content : contents) check_content(content);
    std::ranges::stable_sort(report_.damaged, natural_less, &DamagedFile::path);
    return report_;
  }

  const std::vector<PackId>& packs_to_mend() const { return packs_to_mend_; }

 private:
  void check_blocks_of(PackId pack) {
    // The file that is held open may be all that is left of a deleted pack.
    if (core_.os().exists(core_.folder.pack(pack))) core_.packs.close(pack);
    const PackCheck check = check_pack(core_.folder, pack);
    if (!check.needs_nothing()) packs_to_mend_.push_back(pack);
    if (check.problem) {
      report_.problems.push_back(fmt::format("{}: {}", core_.folder.pack(pack), *check.problem));
    }
    if (check.parity == PackCheck::Parity::damaged) {
      report_.problems.push_back(core_.folder.parity(pack) + ": it is damaged");
    }
    std::vector<BlockId> ids;
    uint64_t bytes = 0;
    for (const BlockRecord& record : block_table::in_pack(*core_.index.read(), pack)) {
      ids.push_back(record.id);
      bytes += record.size;
    }
    report_.blocks += ids.size();
    BlockDecoder decoder(core_.index, as_stored_);
    bad_blocks_.merge(failing_among(ids, [&](BlockId id) { decoder.decode(id); }));
    done_ += bytes;
  }

  std::set<BlockId> failing_among(const std::vector<BlockId>& ids,
                                  const std::function<void(BlockId)>& decode) {
    Guarded<std::set<BlockId>> found;
    core_.workers.for_each(ids.size(), [&](size_t index) {
      const bool is_bad = damage_met_by([&] { decode(ids[index]); }).has_value();
      const auto bad = found.lock();  // Progress, too, is for one thread at a time.
      if (is_bad) bad->insert(ids[index]);
      if (progress_) progress_(done_, total_);
    });
    return std::move(*found.lock());
  }

  // Of what shows of a packed version, the parts in `blocks` or in a block that is gone.
  RangeSet ranges_in(const Content::Untouched& packed, const std::set<BlockId>& blocks) {
    RangeSet found;
    const auto db = core_.index.read();
    for (size_t block = 0; packed.manifest && block < packed.manifest->blocks.size(); ++block) {
      const BlockId id = packed.manifest->blocks[block];
      if (id == 0 || (!blocks.contains(id) && block_table::find(*db, id))) continue;
      for (const Range& range : packed.manifest->map.ranges(block)) {
        for (const Range& shown : packed.ranges.inside(range)) found.add(shown);
      }
    }
    return found;
  }

  // What shows of a remote file is left out, like that file itself.
  static std::vector<Range> lost_in_staging(const Content& content, const RangeSet& packed) {
    const auto staged = content.staged();
    if (!staged) return {};
    staged->forget_cached();
    std::vector<Range> lost;
    const std::vector<Range> local = content.needs_fetch() ? staged->overlay().written.all()
                                                           : packed.outside({0, content.size()});
    for (const Range& range : local) {
      for (uint64_t offset = range.begin; offset < range.end; offset += kMiB) {
        const uint64_t size = std::min(kMiB, range.end - offset);
        if (damage_met_by([&] { content.read_slices(offset, size, nullptr); })) {
          lost.push_back({offset, offset + size});
        }
      }
    }
    return lost;
  }

  std::vector<std::string> tensors_in(const Content& content, const RangeSet& damaged) {
    std::optional<formats::Layout> layout;
    if (const auto manifest = content.manifest()) {
      damage_met_by(
          [&] { layout = read_layout(*manifest, [&](BlockId id) { return healer_.decode(id); }); });
    }
    if (!layout && !content.needs_fetch()) damage_met_by([&] { layout = *content.layout(); });
    std::vector<std::string> names;
    if (!layout) return names;
    for (const formats::Tensor& tensor : layout->tensors) {
      if (has_lost_bytes(tensor, damaged)) names.push_back(tensor.name);
    }
    return names;
  }

  void check_content(ContentId id) {
    std::shared_ptr<Content> content;
    try {
      content = core_.contents.open(id);
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
      return;  // It has been collected meanwhile.
    }
    ++report_.files;
    const Content::Untouched packed = content->untouched();
    RangeSet damaged = ranges_in(packed, bad_blocks_);
    const std::vector<Range> staged = lost_in_staging(*content, packed.ranges);
    for (const Range& range : staged) damaged.add(range);
    if (damaged.total() == 0) return;
    DamagedFile file{.size = content->size(),
                     .lost_bytes = damaged.total(),
                     .tensors = tensors_in(*content, damaged),
                     .is_mendable = staged.empty() && ranges_in(packed, lost_blocks_).total() == 0};
    const IndexView index = core_.read();
    for (const Ino ino : index.holders_of(id)) {
      const auto add = [&](std::string path, bool is_history) {
        file.path = std::move(path);
        file.is_history = is_history;
        report_.damaged.push_back(file);
      };
      for (std::string& path : index.paths_of(ino)) add(std::move(path), false);
      for (std::string& path : index.former_paths_of(ino)) add(std::move(path), true);
    }
  }

  Core& core_;
  BlockLock& lock_;
  const Progress progress_;
  PackReader as_stored_;
  PackReader as_mended_;
  const Healer healer_;
  HealthReport report_;

  std::vector<PackId> packs_to_mend_;
  std::set<BlockId> bad_blocks_;   // that the packs do not give as they are
  std::set<BlockId> lost_blocks_;  // that neither parity nor a remote gives
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

HealthReport verify_store(Core& core, Upkeep& upkeep, bool repair, const FetchBlock& fetch,
                          const Progress& progress) {
  if (repair && core.options.read_only) fail(EROFS, "the store is open read-only");
  std::vector<std::string> repairs;
  HealthReport report;
  {
    Verifier verifier(core, upkeep.block_lock(), fetch, progress);
    report = verifier.run();
    if (!repair || core.index.check_database()) return report;
    if (!core.index.check_journal(true)) {
      core.repairs.add(repairs.emplace_back("wrote the journal anew"));
    }
    Mutex one_call;  // for `progress`
    const Heartbeat heartbeat = [&](uint64_t) {
      const Lock lock(one_call);
      if (progress) progress(0, 0);
    };
    for (const PackId pack : verifier.packs_to_mend()) {
      upkeep.mender().mend(pack, fetch, heartbeat, repairs);
    }
  }
  if (!report.is_sound()) report = Verifier(core, upkeep.block_lock(), fetch, progress).run();
  report.repairs = std::move(repairs);
  return report;
}

std::vector<std::string> mend_known_damage(Core& core, Upkeep& upkeep, const FetchBlock& fetch,
                                           const Heartbeat& heartbeat) {
  std::vector<std::string> repairs;
  if (core.options.read_only) return repairs;
  revisit_suspects(core);
  for (const PackId pack : upkeep.mender().damaged_packs()) {
    upkeep.mender().mend(pack, fetch, heartbeat, repairs);
  }
  return repairs;
}

}  // namespace ckptfs
