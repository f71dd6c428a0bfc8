#include "store/core/folder.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

namespace ckptfs {
namespace {

// What an interrupted creation, or the command that asks for it, may have left.
constexpr std::array<std::string_view, 9> kCreationLeftovers{
    "lock",        "log",        "packs",        "staging",
    "format.new",  "lost+found", "index.sqlite", "index.sqlite-wal",
    "control.sock"};

std::string format_text(uint64_t id, uint64_t version = StoreFolder::kFormatVersion) {
  const std::string lines = fmt::format("ckptfs format {}\nid {:016x}\n", version, id);
  return fmt::format("{}checksum {:016x}\n", lines, hash64(lines));
}

// The number that follows `label` in `text`, or 0.
uint64_t number_after(std::string_view text, std::string_view label, int base) {
  const size_t at = text.find(label);
  uint64_t number = 0;
  if (at != std::string_view::npos) {
    std::from_chars(text.data() + at + label.size(), text.data() + text.size(), number, base);
  }
  return number;
}

void make_directories(Os& os, const std::filesystem::path& path) {
  if (os.exists(path)) return;
  make_directories(os, path.parent_path());
  os.make_directory(path);
  os.sync_directory(path.parent_path());
}

std::string absolute_folder(const std::string& path) {
  std::string absolute = std::filesystem::absolute(path);
  while (absolute.size() > 1 && absolute.ends_with('/')) absolute.pop_back();
  return absolute;
}

}  // namespace

StoreFolder::StoreFolder(const std::string& path, Os& os) : os_(os), path_(absolute_folder(path)) {}

StoreFolder::StoreFolder(const std::string& path, const StoreOptions& options,
                         const std::function<void(const StoreFolder&)>& make_index)
    : StoreFolder(path, *options.os) {
  if (!os_.exists(format_file())) {
    if (os_.exists(journal())) {
      fail_damaged("{0} has lost its format file; `ckptfs verify --repair --store {0}` restores it",
                   path_);
    }
    if (!options.create || options.read_only) {
      fail(ENOENT, "{} is not a ckptfs store; `ckptfs mount` or `ckptfs import` makes one", path_);
    }
    make_directories(os_, path_);
    require_unused();
  }
  lock(options.read_only);
  if (!os_.exists(format_file())) create(make_index);
  if (read_format() < kFormatVersion && !options.read_only) write_format(id_);
}

void StoreFolder::require_unused() const {
  for (const std::string& name : os_.list(path_)) {
    if (std::ranges::count(kCreationLeftovers, name) == 0 ||
        ((name == "packs" || name == "staging") && !os_.list(join_path(path_, name)).empty())) {
      fail(ENOTEMPTY,
           "{} holds other files ({}) and is not a ckptfs store; name a new or empty folder, and "
           "bring old checkpoints in with `ckptfs import`",
           path_, name);
    }
  }
}

void StoreFolder::lock(bool read_only) {
  const std::string path = path_ + "/lock";
  lock_ = os_.open(path, read_only && os_.exists(path) ? Os::Open::read : Os::Open::create);
  if (!lock_->try_lock()) fail(EBUSY, "the store {} is in use by another process", path_);
}

void StoreFolder::create(const std::function<void(const StoreFolder&)>& make_index) {
  os_.make_directory(packs());
  os_.make_directory(staging());
  make_index(*this);
  std::random_device random;
  write_format(uint64_t{random()} << 32 | random());
}

bool StoreFolder::repair_format(const std::string& path, Os& os,
                                const std::function<uint64_t(const StoreFolder&)>& find_id) {
  StoreFolder folder(path, os);
  if (!os.exists(folder.journal()) || !os.exists(folder.packs())) return false;
  folder.lock(false);
  try {
    folder.read_format();
    return false;
  } catch (const Error& error) {
    if (!error.is_unreadable() && error.code() != ENOENT) throw;
  }
  folder.write_format(find_id(folder));
  return true;
}

bool StoreFolder::is_outdated(const std::string& path, Os& os) {
  try {
    return StoreFolder(path, os).read_format() < kFormatVersion;
  } catch (const Error&) {
    return false;  // Opening it says what is wrong.
  }
}

void StoreFolder::write_format(uint64_t id) const {
  const std::string draft = draft_of(format_file());
  const auto file = os_.open(draft, Os::Open::replace);
  file->write(0, bytes_of(format_text(id)));
  file->sync();
  os_.sync_directory(path_);
  os_.rename(draft, format_file());
  os_.sync_directory(path_);
}

uint64_t StoreFolder::read_format() {
  Bytes bytes(kKiB);
  bytes.resize(os_.open(format_file(), Os::Open::read)->read_some(0, bytes));
  const std::string_view text = text_of(bytes);
  const uint64_t version = number_after(text, "ckptfs format ", 10);
  if (version > kFormatVersion) {
    fail(ENOTSUP, "{} is a store of format {}, and this ckptfs knows format {}; use a newer ckptfs",
         path_, version, kFormatVersion);
  }
  id_ = number_after(text, "\nid ", 16);
  if (version == 0 || text != format_text(id_, version)) {
    fail_damaged("{} is damaged; `ckptfs verify --repair --store {}` restores it", format_file(),
                 path_);
  }
  return version;
}

std::string StoreFolder::pack(uint64_t id) const {
  return fmt::format("{}/{:010}", packs(), id);
}

std::string StoreFolder::parity(uint64_t pack) const {
  return fmt::format("{}/{:010}", parities(), pack);
}

uint64_t StoreFolder::number_of(std::string_view name) {
  const uint64_t number = number_after(name, "", 10);
  return name == fmt::format("{:010}", number) ? number : 0;
}

std::string StoreFolder::staged(uint64_t id) const {
  return fmt::format("{}/{:010}", staging(), id);
}

std::vector<uint64_t> StoreFolder::numbered_files(const std::string& directory) const {
  std::vector<uint64_t> numbers;
  if (!os_.exists(directory)) return numbers;
  for (const std::string& name : os_.list(directory)) {
    if (const uint64_t number = number_of(name)) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

void StoreFolder::keep_ballast(uint64_t size) const {
  const auto file = os_.open(ballast(), Os::Open::create);
  const uint64_t present = file->size();
  if (present > size) file->truncate(size);
  if (present >= size) return;
  // Noise, so that a compressing filesystem sets the space aside too.
  std::mt19937_64 random(present);
  Bytes noise(divide_up(size - present, 8) * 8);
  for (size_t i = 0; i < noise.size(); i += 8) store<uint64_t>(&noise[i], random());
  file->write(present, ByteView(noise).first(size - present));
}

std::unique_ptr<File> StoreFolder::scratch_file() const {
  const std::string name = path_ + "/scratch";
  const Lock one_name(scratch_mutex_);
  auto file = os_.open(name, Os::Open::replace);
  os_.remove(name);
  return file;
}

bool StoreFolder::spend_ballast() const {
  if (!has_ballast()) return false;
  os_.remove(ballast());
  return true;
}

}  // namespace ckptfs
