#include "store/packing/cast_undoing.h"

#include <map>

#include "base/log.h"
#include "store/packing/base_finder.h"
#include "store/packing/predictor.h"

namespace ckptfs {
namespace {

// Several runs of one model may take turns.
constexpr size_t kMostEarlierKeptFiles = 8;

// With their positions in the manifest.
std::vector<std::pair<size_t, BlockRecord>> casts_in(Db& db, const Manifest& manifest) {
  std::vector<std::pair<size_t, BlockRecord>> casts;
  std::set<BlockId> seen;
  for (size_t block = 0; block < manifest.blocks.size(); ++block) {
    if (size_of(manifest.map.describe(block).dtype) != 2) continue;
    const std::optional<BlockRecord> record = block_table::find(db, manifest.blocks[block]);
    if (record && record->coding == codec::Coding::cast && seen.insert(record->id).second) {
      casts.emplace_back(block, *record);
    }
  }
  return casts;
}

}  // namespace

void CastUndoer::run(const Heartbeat& heartbeat) {
  std::map<uint64_t, std::vector<ContentId>> earlier;  // by family, newest first
  const std::vector<content_table::KeptFile> files =
      content_table::kept_weights(*core_.index.read());
  for (const auto& [id, family] : files) {
    if (family == 0) continue;
    std::vector<ContentId>& bases = earlier[family];
    try {
      if (!done_.contains(id)) undo_casts(id, bases, heartbeat);
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      log_error(fmt::format("kept weights stay casts of their masters: {}", error.what()));
      done_.insert(id);
    }
    bases.insert(bases.begin(), id);
    if (bases.size() > kMostEarlierKeptFiles) bases.pop_back();
  }
}

void CastUndoer::undo_casts(ContentId id, std::vector<ContentId> bases,
                            const Heartbeat& heartbeat) {
  const std::shared_ptr<Content> content = core_.contents.open(id);
  const std::shared_ptr<const Manifest> manifest = content->manifest();
  if (!manifest) return;
  const auto casts = casts_in(*core_.index.read(), *manifest);
  if (!casts.empty()) {
    const std::shared_ptr<const formats::Layout> layout = content->layout();
    const std::vector<RegionKeys> keys = keys_of(layout->regions);
    const Signature signature = signature_of(*content, layout->regions, keys, "");
    // Nothing is ever a delta against a cast, so no base can lead back to the block.
    const Bases found =
        find_bases(core_.index, core_.decoder,
                   {*content, manifest->map, keys, signature, {}, std::move(bases)});
    BlockWriter writer(core_.folder, core_.index, core_.packs, core_.pack_target());
    Predictor predictor(core_, writer, *content, manifest->map, found.blocks);
    for (size_t next = 0; next < casts.size();) {
      next = writer.fill(core_.workers, next, casts.size(), [&](size_t number) {
        const auto& [block, record] = casts[number];
        heartbeat(0);
        const codec::BlockShape shape = shape_of_block(*layout, manifest->map, block);
        const Buffer bytes = core_.decoder.decode(record.id);
        std::optional<CodedBlock> coded = predictor.code(block, shape, bytes.view());
        if (!coded) coded = writer.code(shape, bytes.view(), found.blocks[block]);
        writer.adopt(writer.draft(record, *coded));
      });
      writer.seal([](Db& db) { db.set_setting("rebase_due", 1); });
    }
  }
  done_.insert(id);
}

}  // namespace ckptfs
