#include "store/store.h"

#include <sys/stat.h>

#include <algorithm>

#include "store/contents/lent_file.h"
#include "store/core/parts.h"
#include "store/core/usage.h"
#include "store/health/suspects.h"
#include "store/health/verify.h"
#include "store/packs/block_writer.h"
#include "store/tables/feed_table.h"

namespace ckptfs {
namespace {

void recover(Core& core) {
  // A copy of the store may have left out its empty folders.
  core.os().make_directory(core.folder.packs());
  core.os().make_directory(core.folder.staging());
  BlockWriter::discard_unsealed(core.folder, core.index, core.packs);
  core.contents.recover();
  core.index.write(feed_table::fill_once);
  // From here on, the index can be rebuilt.
  if (!core.os().exists(core.folder.journal())) core.index.sync();
  if (!core.options.keep && !core.options.trash && !core.options.keep_weights) return;
  core.index.write([&](Db& db) {
    db.set_setting("keep", core.retention.keep);
    db.set_setting("trash", core.retention.trash);
    db.set_setting("keep_weights", core.retention.weights ? 1 : 0);
  });
}

}  // namespace

Store::Store(const std::string& path, const StoreOptions& options)
    : parts_(std::make_unique<Parts>(path, options)) {
  Core& core = parts_->core;
  if (options.make_remote_files) core.remote_files = options.make_remote_files(*this);
  if (!options.read_only) recover(core);
  parts_->upkeep.emplace(core);
}

Store::~Store() {
  // Their threads may call on this object.
  parts_->upkeep.reset();
  parts_->core.cache.stop_prefetching();
  parts_->core.remote_files.reset();
  keep_suspects_of_reads(parts_->core);
}

bool Store::is_outdated(const std::string& path) {
  return StoreFolder::is_outdated(path, Os::real());
}

const std::string& Store::path() const {
  return parts_->core.folder.path();
}

uint64_t Store::id() const {
  return parts_->core.folder.id();
}

const StoreOptions& Store::options() const {
  return parts_->core.options;
}

const Retention& Store::retention() const {
  return parts_->core.retention;
}

IndexView Store::read() {
  return parts_->core.read();
}

void Store::write(const std::function<void(Transaction&)>& change) {
  parts_->core.write(change);
}

std::shared_ptr<OpenFile> Store::Parts::find_open(Ino ino) {
  const Lock lock(mutex);
  const auto known = open_files.find(ino);
  return known == open_files.end() ? nullptr : known->second.lock();
}

std::optional<Inode> Store::lookup(Ino directory, std::string_view name, bool retain) {
  std::optional<Inode> found;
  {
    InodePins& pins = parts_->core.pins;
    const ReadLock gate(pins.gate);
    found = read().lookup(directory, name);
    if (found && retain) pins.pin(found->ino);
  }
  if (!found || !S_ISREG(found->mode)) return found;
  // A writer may be ahead of the row, or may have closed since it was read.
  const auto file = parts_->find_open(found->ino);
  return file ? file->attributes() : read().find(found->ino);
}

Inode Store::attributes(Ino ino) {
  const auto file = parts_->find_open(ino);
  return file ? file->attributes() : read().get(ino);
}

void Store::retain(Ino ino) {
  InodePins& pins = parts_->core.pins;
  const ReadLock gate(pins.gate);
  pins.pin(ino);
}

void Store::release(Ino ino, uint64_t references) {
  parts_->core.pins.unpin(ino, references);
}

std::shared_ptr<OpenFile> Store::open(Ino ino) {
  Parts& parts = *parts_;
  if (auto known = parts.find_open(ino)) return known;
  auto fresh = std::make_shared<OpenFile>(*this, ino);
  const Lock lock(parts.mutex);
  if (parts.open_files.size() >= parts.sweep_at) {
    std::erase_if(parts.open_files, [](const auto& entry) { return entry.second.expired(); });
    parts.sweep_at = 2 * parts.open_files.size() + 64;
  }
  std::weak_ptr<OpenFile>& slot = parts.open_files[ino];
  if (auto raced = slot.lock()) return raced;
  slot = fresh;
  return fresh;
}

bool Store::has_writer(Ino ino) {
  const auto file = parts_->find_open(ino);
  return file && (file->writers > 0 || file->loan_state() == OpenFile::LoanState::written);
}

bool Store::is_held(Ino ino) {
  const auto file = parts_->find_open(ino);
  return file && (file->writers > 0 || file->loan_state() != OpenFile::LoanState::none);
}

FrozenFile Store::freeze(Ino ino) {
  return open(ino)->freeze();
}

std::string Store::obstacle_to_loans(const std::function<std::string(int)>& accept) {
  try {
    std::string obstacle = LentFile::obstacle(parts_->core.folder, accept);
    parts_->can_lend = obstacle.empty();
    return obstacle;
  } catch (const Error& error) {
    return error.what();
  }
}

void Store::settle_loans() {
  parts_->upkeep->loans().settle();
}

void Store::note_remote_blocks(uint64_t remote, const std::vector<RemoteBlock>& blocks) {
  if (options().read_only) return;
  write([&](Transaction& index) {
    for (const RemoteBlock& block : blocks) index.set_remote_block(remote, block);
  });
}

std::shared_ptr<const FileView> Store::view(ContentId id) {
  return parts_->core.contents.open(id);
}

Buffer Store::payload(const BlockRecord& block) {
  return parts_->core.packs.payload(block);
}

Buffer Store::decode(BlockId id) {
  return parts_->core.decoder.decode(id);
}

void Store::admit_name() {
  parts_->upkeep->free_space().admit_name();
}

void Store::sync_names() {
  parts_->core.index.sync();
}

void Store::sync(const Progress& progress) {
  parts_->upkeep->sync(progress);
}

void Store::pack(const std::vector<ContentId>& contents, const Progress& progress) {
  parts_->upkeep->pack(contents, progress);
}

Store::BasePreference Store::prefer_base(Ino target, Ino base) {
  return parts_->upkeep->packer().prefer_base(target, base);
}

void Store::collect(bool drop_history, const Progress& progress) {
  parts_->upkeep->collect(drop_history, progress);
}

HealthReport Store::verify(bool repair, const Progress& progress, const FetchBlock& fetch) {
  Core& core = parts_->core;
  return verify_store(core, *parts_->upkeep, repair, fetch ? fetch : core.fetch_block, progress);
}

std::vector<std::string> Store::mend_known_damage(const FetchBlock& fetch,
                                                  const Heartbeat& heartbeat) {
  return ckptfs::mend_known_damage(parts_->core, *parts_->upkeep, fetch, heartbeat);
}

void Store::note_repair(const std::string& text) {
  parts_->core.repairs.add(text);
}

uint64_t Store::bytes_needed_only_by(const std::vector<ContentId>& contents) {
  return ckptfs::bytes_needed_only_by(parts_->core, contents);
}

Status Store::status() {
  Core& core = parts_->core;
  Status status = measure_usage(core);
  status.throttling = parts_->upkeep->free_space().is_throttling();
  status.passthrough = parts_->can_lend;
  status.blocks_decoded = core.cache.blocks_decoded();
  status.errors = parts_->upkeep->errors();
  status.repairs = core.repairs.all();
  const auto is_still_lost = [&](BlockId id) {
    const std::optional<BlockRecord> record = block_table::find(*core.index.read(), id);
    return record && record->uses > 0 && damage_met_by([&] { core.decoder.decode(id); });
  };
  if (std::ranges::any_of(core.cache.unreadable_blocks(), is_still_lost)) {
    status.errors.emplace_back("a read has met damaged data; `ckptfs verify` names the files");
  }
  return status;
}

DiskSpace Store::space() const {
  DiskSpace space = parts_->core.space();
  space.available -= std::min(space.available, disk_reserve(space));
  return space;
}

ThreadPool& Store::workers() {
  return parts_->core.workers;
}

uint64_t Store::prefetch_reach() const {
  return parts_->core.cache.reach();
}

std::unique_ptr<File> Store::scratch_file() {
  return parts_->core.folder.scratch_file();
}

RemoteFiles* Store::remote_files() {
  return parts_->core.remote_files.get();
}

}  // namespace ckptfs
