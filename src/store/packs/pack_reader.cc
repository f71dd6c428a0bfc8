#include "store/packs/pack_reader.h"

#include "base/error.h"
#include "base/log.h"

namespace ckptfs {
namespace {

constexpr size_t kMostOpenPacks = 256;
// Trying the parity reads the whole pack, which every lost block would otherwise do again.
constexpr Time kRestAfterFailedMending = 10 * kSecond;

Buffer checked_payload(const ByteSource& pack, const std::string& path, const BlockRecord& record) {
  Buffer payload(record.stored);
  pack.read(record.offset, payload.span());
  if (payload_checksum(payload.view()) != record.checksum) {
    fail_damaged("block {} at byte {} of {} fails its checksum", record.id, record.offset, path);
  }
  return payload;
}

}  // namespace

std::string describe_mending(const std::string& path, const Mending& mending) {
  const size_t count = mending.sectors.size();
  if (count == 0) return fmt::format("cut {} back to its size", path);
  return fmt::format("mended {} sector{} of {} from its parity", count, count == 1 ? "" : "s",
                     path);
}

std::shared_ptr<const File> PackReader::open(PackId id) {
  uint64_t closings = 0;
  {
    const ReadLock lock(mutex_);
    if (const auto known = files_.find(id); known != files_.end()) return known->second;
    closings = closings_;
  }
  std::shared_ptr<const File> file;
  try {
    file = folder_.os().open(folder_.pack(id), Os::Open::read);
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    fail_damaged("{} is missing", folder_.pack(id));
  }
  const WriteLock lock(mutex_);
  if (files_.size() >= kMostOpenPacks) files_.clear();
  // Keeping a pack that was removed meanwhile would hold its space.
  if (closings == closings_) files_.emplace(id, file);
  return file;
}

Buffer PackReader::payload(const BlockRecord& record) {
  const auto file = open(record.pack);
  try {
    return checked_payload(*file, file->path(), record);
  } catch (const Error& error) {
    if (!error.is_unreadable() || mends_ == Mends::nothing) throw;
  }
  return mended_payload(*file, record);
}

Buffer PackReader::mended_payload(const File& pack, const BlockRecord& record) {
  const auto all = damage_.lock();
  Damage& damage = (*all)[record.pack];
  for (bool is_fresh = false;; is_fresh = true) {
    try {
      if (!damage.mending) return checked_payload(pack, pack.path(), record);
      return checked_payload(MendedSource(pack, *damage.mending), pack.path(), record);
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      if (is_fresh) damage.failed_at = folder_.os().now();
      if (std::abs(folder_.os().now() - damage.failed_at) < kRestAfterFailedMending) {
        troubled_.lock()->insert(record.pack);
        throw;
      }
    }
    damage.mending = plan_mending(folder_, record.pack, pack);
    if (damage.mending && !damage.mending->sectors.empty()) make_good(record.pack, *damage.mending);
  }
}

void PackReader::make_good(PackId id, const Mending& mending) {
  if (mends_ != Mends::on_disk) return;
  try {
    write_back(folder_, id, mending);
    repairs_.add(describe_mending(folder_.pack(id), mending));
  } catch (const Error& error) {
    log_error(fmt::format("cannot write a repair back: {}", error.what()));
    troubled_.lock()->insert(id);
  }
}

bool PackReader::rescue(PackId id) {
  Os& os = folder_.os();
  std::shared_ptr<const File> held;
  if (const ReadLock lock(mutex_); files_.contains(id)) held = files_.at(id);
  if (!held || os.exists(folder_.pack(id))) return false;
  const std::string draft = StoreFolder::draft_of(folder_.pack(id));
  const auto copy = os.open(draft, Os::Open::replace);
  Buffer piece(kMiB);
  uint64_t offset = 0;
  while (const size_t count = held->read_some(offset, piece.span())) {
    copy->write(std::exchange(offset, offset + count), piece.view().first(count));
  }
  copy->sync();
  os.rename(draft, folder_.pack(id));
  os.sync_directory(folder_.packs());
  return true;
}

void PackReader::close(PackId id) {
  damage_.lock()->erase(id);
  troubled_.lock()->erase(id);
  const WriteLock lock(mutex_);
  files_.erase(id);
  ++closings_;
}

}  // namespace ckptfs
