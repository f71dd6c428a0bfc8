#include "store/health/pack_check.h"

#include <algorithm>

#include "store/packs/pack.h"

namespace ckptfs {
namespace {

void require_sound_pack(const StoreFolder& folder, PackId id, const File& file) {
  const PackTable table = read_pack_table(file);
  if (table.id != id || table.store_id != folder.id()) {
    fail_damaged("it has been replaced by another pack");
  }
  for (const BlockRecord& record : table.records) {
    Buffer payload(record.stored);
    file.read(record.offset, payload.span());
    if (payload_checksum(payload.view()) != record.checksum) {
      fail_damaged("block {} at byte {} fails its checksum", record.id, record.offset);
    }
  }
}

}  // namespace

std::optional<std::string> damage_met_by(const std::function<void()>& read) {
  try {
    read();
    return std::nullopt;
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return error.what();
  }
}

PackCheck check_pack(const StoreFolder& folder, PackId id) {
  std::unique_ptr<File> file;
  try {
    file = folder.os().open(folder.pack(id), Os::Open::read);
  } catch (const Error& error) {
    if (error.code() != ENOENT && !error.is_unreadable()) throw;
    return {.problem = error.code() == ENOENT ? "it is missing" : error.what()};
  }
  file->forget_cached();
  PackCheck check{.problem = damage_met_by([&] { require_sound_pack(folder, id, *file); }),
                  .mending = plan_mending(folder, id, *file)};
  // The pack's own checksums have the last word.
  const bool fits = check.mending && (check.problem || !check.mending->finds_damage());
  if (fits && check.mending->is_parity_whole) {
    check.parity = PackCheck::Parity::whole;
  } else if (folder.os().exists(folder.parity(id))) {
    check.parity = PackCheck::Parity::damaged;
  }
  return check;
}

std::vector<PackId> packs_missing_from(Core& core, const std::string& directory) {
  // A pack is sealed after its files are made, and forgotten before they are removed.
  const std::vector<PackId> before = pack_table::sealed(*core.index.read());
  const std::vector<PackId> present = core.folder.numbered_files(directory);
  std::vector<PackId> missing;
  std::ranges::set_difference(before, present, std::back_inserter(missing));
  std::erase_if(missing, [&](PackId id) { return !pack_table::is_sealed(*core.index.read(), id); });
  return missing;
}

}  // namespace ckptfs
