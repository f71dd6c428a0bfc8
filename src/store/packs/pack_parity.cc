#include "store/packs/pack_parity.h"

#include "base/error.h"

namespace ckptfs {
namespace {

uint64_t parity_identity(const StoreFolder& folder, PackId id) {
  return folder.id() ^ id;
}

}  // namespace

void write_pack_parity(const StoreFolder& folder, PackId id, const ByteSource& pack) {
  Os& os = folder.os();
  const Bytes parity = make_parity(pack, parity_identity(folder, id));
  const std::string draft = StoreFolder::draft_of(folder.parity(id));
  os.make_directory(folder.parities());
  const auto file = os.open(draft, Os::Open::replace);
  file->write(0, parity);
  file->sync();
  os.rename(draft, folder.parity(id));
  os.sync_directory(folder.parities());
}

std::optional<Mending> plan_mending(const StoreFolder& folder, PackId id, const ByteSource& pack) {
  try {
    const auto file = folder.os().open(folder.parity(id), Os::Open::read);
    file->forget_cached();
    Bytes parity(std::min(file->size(), kParityLimit));
    file->read(0, parity);
    return mend_by_parity(pack, parity, parity_identity(folder, id));
  } catch (const Error& error) {
    if (!error.is_unreadable() && error.code() != ENOENT) throw;
    return std::nullopt;
  }
}

void write_back(const StoreFolder& folder, PackId id, const Mending& mending) {
  const auto file = folder.os().open(folder.pack(id), Os::Open::write);
  for (const auto& [offset, sector] : mending.sectors) file->write(offset, sector);
  if (file->size() > mending.size) file->truncate(mending.size);
  file->sync();
}

}  // namespace ckptfs
