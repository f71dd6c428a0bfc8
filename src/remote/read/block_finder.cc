#include "remote/read/block_finder.h"

#include "base/log.h"

namespace ckptfs::remote {
namespace {

// A lost pack holds thousands of blocks, and each must not wait out the same outage, or list the
// remote again.
constexpr Time kRestBetweenSearches = 3 * kSecond;
// Copies of a block mostly share its payload, so trying more of them gains little.
constexpr size_t kMostPlacesOfBlock = 4;

}  // namespace

Buffer BlockFinder::fetch(const BlockRecord& block) {
  if (std::abs(store_.now() - failed_at_) < kRestBetweenSearches) return {};
  try {
    Buffer bytes;
    const std::optional<RemoteBlock> hint = store_.read().remote_block(remote_.url_key(), block.id);
    if (hint) bytes = decode({FileRef::parse(hint->file), hint->node}, block);
    if (bytes.size() > 0) return bytes;
    for (const Place& place : search(block.hash)) {
      if (bytes.size() == 0) bytes = decode(place, block);
    }
    return bytes;
  } catch (const Error& error) {
    if (error.code() == ECANCELED) throw;
    log_error(fmt::format("cannot mend from {}: {}", remote_.url(), error.what()));
    failed_at_ = store_.now();
    return {};
  }
}

Buffer BlockFinder::decode(const Place& place, const BlockRecord& block) {
  try {
    return reader_.decode_node(place.file, place.node, block.hash);
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
    return {};
  }
}

// Small files leave no hints, and a rebuilt index has none at all. So this reads every file record.
std::vector<BlockFinder::Place> BlockFinder::search(uint64_t hash) {
  const auto survey = survey_.lock();
  if (std::abs(store_.now() - survey->made_at) < kRestBetweenSearches) return survey->places[hash];
  remote_.connect(false);
  std::set<FileRef> unseen;
  const std::shared_ptr<const Catalog> catalog = log_.refresh();
  for (const auto& [key, op] : catalog->operations()) {
    if (op->has_data() && !survey->files.contains(op->file)) unseen.insert(op->file);
  }
  for (auto& [known, places] : survey->places) {
    std::erase_if(places, [&](const Place& place) { return !catalog->names(place.file); });
  }
  const std::vector<FileRef> files(unseen.begin(), unseen.end());
  Mutex results;  // guards the survey, among the pool's threads
  remote_.pool().for_each(files.size(), [&](size_t i) {
    try {
      const FileRecord record = remote_.file_record(files[i]);
      const IndexView index = store_.read();
      const Lock lock(results);
      survey->files.insert(files[i]);
      for (const BlockRecord& node : record.nodes) {
        if (!index.has_block_with(node.hash)) continue;
        std::vector<Place>& places = survey->places[node.hash];
        if (places.size() < kMostPlacesOfBlock) places.push_back({files[i], node.id});
      }
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
    }
  });
  survey->made_at = store_.now();
  return survey->places[hash];
}

}  // namespace ckptfs::remote
