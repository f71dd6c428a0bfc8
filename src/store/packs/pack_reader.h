#pragma once

#include <set>
#include <unordered_map>

#include "store/health/repair_log.h"
#include "store/packs/pack_parity.h"

namespace ckptfs {

// Reads payloads, keeping a bounded number of packs open. Thread-safe. It borrows what it is given.
class PackReader {
 public:
  enum class Mends : uint8_t { nothing, in_memory, on_disk };

  PackReader(const StoreFolder& folder, Mends mends, RepairLog& repairs)
      : folder_(folder), mends_(mends), repairs_(repairs) {}

  // Throws a damage error, or the disk's, if neither the pack nor its parity gives the payload.
  Buffer payload(const BlockRecord& record);
  // The packs in which a payload could not be had, or whose mending could not be written.
  std::set<PackId> troubled() { return *troubled_.lock(); }
  // Copies a pack that someone has deleted back into place, if this still has it open.
  bool rescue(PackId id);
  // Closes the pack, so that its space is freed once the file is removed, and forgets its damage.
  void close(PackId id);

 private:
  struct Damage {
    std::optional<Mending> mending;
    Time failed_at = 0;  // when the parity was last tried in vain
  };

  std::shared_ptr<const File> open(PackId id);
  Buffer mended_payload(const File& pack, const BlockRecord& record);
  void make_good(PackId id, const Mending& mending);

  const StoreFolder& folder_;
  const Mends mends_;
  RepairLog& repairs_;
  Guarded<std::set<PackId>> troubled_;
  Guarded<std::map<PackId, Damage>> damage_;  // held while a pack is mended
  SharedMutex mutex_;
  std::unordered_map<PackId, std::shared_ptr<const File>> files_ GUARDED_BY(mutex_);
  uint64_t closings_ GUARDED_BY(mutex_) = 0;
};

// "mended 2 sectors of PATH from its parity"
std::string describe_mending(const std::string& path, const Mending& mending);

}  // namespace ckptfs
