#include "store/packing/cast_coding.h"

#include "codec/cast.h"

namespace ckptfs {
namespace {

// Reading a cast means decoding twice its size in f32, so it has to save a good deal.
constexpr size_t kCastGainFactor = 2;
// A block that is already this small a part of its raw size is left in its own chain.
constexpr size_t kCheapBlockDivisor = 32;

struct MasterBlock {
  BlockId id = 0;
  size_t element = 0;
  std::function<Buffer()> read_staged;  // may be empty
};

MasterBlock block_at(const MasterPlace& place, const PendingManifests& pending) {
  if (!place.file) return {};
  const auto coded = pending.find(place.file->id());
  const std::shared_ptr<const Manifest> manifest =
      coded != pending.end() ? coded->second : place.file->manifest();
  if (!manifest || place.offset >= manifest->map.file_size()) return {};
  const BlockMap::Place found = manifest->map.locate(place.offset);
  if (manifest->map.describe(found.block).dtype != DType::f32) return {};
  MasterBlock master{manifest->blocks[found.block], found.offset / size_of(DType::f32)};
  if (place.staged) {
    master.read_staged = [&place, manifest, block = found.block] {
      return manifest->map.gather(*place.staged, block);
    };
  }
  return master;
}

// A master that has just been packed was decoded and compared then, and its chain is dear.
Buffer values_of(Core& core, const MasterBlock& master) {
  if (master.read_staged) {
    try {
      Buffer bytes = master.read_staged();
      const uint64_t hash = block_table::get(*core.index.read(), master.id).hash;
      if (block_hash(DType::f32, bytes.view()) == hash) return bytes;
    } catch (const Error& error) {
      if (!error.is_unreadable() && error.code() != ERANGE) throw;
    }
  }
  return core.decoder.decode(master.id);
}

}  // namespace

std::optional<CodedBlock> code_as_cast(Core& core, DType dtype, ByteView block,
                                       const CastMatch& match, size_t size_to_beat,
                                       const PendingManifests& pending) {
  if (dtype != DType::bf16 && dtype != DType::f16) return std::nullopt;
  const size_t count = block.size() / size_of(dtype);
  MasterBlock first = block_at(match.first, pending);
  MasterBlock last = block_at(match.last, pending);
  // A block may start with values that match anywhere, such as a padding row of zeros.
  if (first.id == 0 && last.element + 1 >= count)
    first = {last.id, last.element + 1 - count, last.read_staged};
  if (first.id == 0) return std::nullopt;
  if (last.id == first.id && last.element + 1 == first.element + count) last = {};
  try {
    const Buffer base = values_of(core, first);
    const Buffer extra = last.id != 0 ? values_of(core, last) : Buffer();
    std::optional<codec::Encoded> cast = codec::encode_cast(
        dtype, block,
        {base.view(), first.element, extra.view(), last.id != 0 ? last.element + 1 : 0});
    if (!cast || cast->payload.size() * kCastGainFactor > size_to_beat) return std::nullopt;
    Buffer decoded(block.size());
    codec::decode_cast(dtype, cast->payload, base.view(), extra.view(), decoded.span());
    require_same(decoded.view(), block, codec::Coding::cast);
    return CodedBlock{.encoded = std::move(*cast), .base = first.id, .extra = last.id};
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
    return std::nullopt;
  }
}

void recode_as_casts(Core& core, const Content& target, const CastMatches& matches,
                     const Heartbeat& heartbeat) {
  const std::shared_ptr<const Manifest> manifest = target.manifest();
  std::vector<std::pair<BlockRecord, const CastMatch*>> candidates;
  std::set<BlockId> seen;
  for (const auto& [offset, match] : matches) {
    const auto db = core.index.read();
    const auto record =
        block_table::find(*db, manifest->blocks[manifest->map.locate(offset).block]);
    // A delta against a cast would cost more to read than any chain may.
    if (record && record->coding != codec::Coding::cast && seen.insert(record->id).second &&
        record->stored > record->size / kCheapBlockDivisor &&
        block_table::dependents(*db, record->id).empty()) {
      candidates.emplace_back(*record, &match);
    }
  }
  for (size_t next = 0; next < candidates.size();) {
    BlockWriter writer(core.folder, core.index, core.packs, core.pack_target());
    next = writer.fill(core.workers, next, candidates.size(), [&](size_t number) {
      const auto& [record, match] = candidates[number];
      heartbeat(0);
      const auto cast = code_as_cast(core, record.dtype, core.decoder.decode(record.id).view(),
                                     *match, record.stored, {});
      if (cast) writer.adopt(writer.draft(record, *cast));
    });
    writer.seal([](Db&) {});
  }
}

}  // namespace ckptfs
