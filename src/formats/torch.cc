#include "formats/torch.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/text.h"
#include "formats/pickle/load.h"
#include "formats/pickle/tensors.h"
#include "formats/reader.h"

namespace ckptfs::formats {
namespace {

constexpr std::string_view kTorchPickleName = "data.pkl";

using StoragePlaces = std::unordered_map<std::string_view, pickle::Payload>;

const ZipEntry* find_torch_pickle(std::span<const ZipEntry> entries) {
  const auto found = std::ranges::find_if(entries, is_torch_pickle_name, &ZipEntry::name);
  return found == entries.end() ? nullptr : &*found;
}

pickle::Document load_entry(const ByteSource& file, const ZipArchive& archive,
                            const ZipEntry& entry, Budget& budget) {
  if (!entry.is_plain) fail(ENOTSUP, "its zip entries are compressed, which torch.save never does");
  const uint64_t begin = zip_data_offset(file, archive, entry);
  return pickle::load(file, begin, begin + entry.stored_size, budget);
}

bool says_big(const ByteSource& file, const ZipArchive& archive, const ZipEntry& byteorder) {
  std::array<uint8_t, 3> word{};
  if (byteorder.stored_size != word.size()) return false;
  file.read(zip_data_offset(file, archive, byteorder), word);
  return text_of(word) == "big";
}

pickle::TensorSearch search_in(const StoragePlaces& places, Budget& budget) {
  return {.locate = [&](std::string_view key) -> std::optional<pickle::Payload> {
    budget.spend_on_text(key.size());
    const auto found = places.find(key);
    if (found == places.end()) return std::nullopt;
    return found->second;
  }};
}

void note_unviewed(uint64_t stored, uint64_t viewed, Findings& findings) {
  if (stored < saturating_add(viewed, pickle::kLargeData)) return;
  findings.note_problem(fmt::format("{} of it belongs to no tensor that could be found",
                                    format_size(stored - viewed)));
}

pickle::Document load_legacy_object(const ByteSource& file, Budget& budget) {
  constexpr int kLeadingPickles = 3;  // a magic number, a version and facts about the machine
  uint64_t offset = 0;
  for (int i = 0; i < kLeadingPickles; ++i)
    offset = pickle::load(file, offset, file.size(), budget).end();
  return pickle::load(file, offset, file.size(), budget);
}

// Each storage is a count of elements and their bytes. Only the object tells how wide they are.
StoragePlaces legacy_places(const ByteSource& file, const pickle::Document& object,
                            const pickle::Document& keys, Budget& budget) {
  std::unordered_map<std::string_view, uint64_t> widths;
  for (const pickle::Value& value : object.values()) {
    if (const auto storage = pickle::storage_reference(value)) {
      budget.spend_on_text(storage->key.size());
      widths.emplace(storage->key, storage->type.width);
    }
  }
  StoragePlaces places;
  uint64_t offset = keys.end();
  for (const pickle::Value* key : keys.root().items()) {
    const auto width = widths.find(key->text());
    if (width == widths.end() || places.contains(key->text()))
      fail_damaged("it lists a storage of unknown type, or one twice");
    std::array<uint8_t, sizeof(uint64_t)> count{};
    file.read(offset, count);
    const pickle::Payload place{offset + count.size(),
                                saturating_multiply(load<uint64_t>(count.data()), width->second)};
    offset = saturating_add(place.offset, place.size);
    if (offset > file.size()) fail(ENODATA, "the file ends inside a storage");
    places.emplace(key->text(), place);
  }
  return places;
}

}  // namespace

bool is_torch_pickle_name(std::string_view entry_name) {
  const size_t slash = entry_name.find('/');
  return slash != std::string_view::npos && entry_name.substr(slash + 1) == kTorchPickleName;
}

bool read_torch_zip(const ByteSource& file, const ZipArchive& archive,
                    std::span<const ZipEntry> entries, const std::string& prefix, Budget& budget,
                    Findings& findings) {
  const ZipEntry* main = find_torch_pickle(entries);
  if (main == nullptr) return false;
  const pickle::Document object = load_entry(file, archive, *main, budget);
  const std::string folder = main->name.substr(0, main->name.size() - kTorchPickleName.size());
  const std::string storages = folder + "data/";
  const std::string byteorder = folder + "byteorder";
  StoragePlaces places;
  pickle::TensorSearch search = search_in(places, budget);
  search.prefix = prefix;
  uint64_t stored = 0;
  for (const ZipEntry& entry : entries) {
    if (&entry != main) stored = saturating_add(stored, entry.stored_size);
    if (entry.name == byteorder) search.is_big_endian = says_big(file, archive, entry);
    if (!entry.is_plain || !entry.name.starts_with(storages)) continue;
    places[std::string_view(entry.name).substr(storages.size())] = {
        zip_data_offset(file, archive, entry), entry.stored_size};
  }
  note_unviewed(stored, pickle::find_tensors(object, search, budget, findings), findings);
  return true;
}

bool is_legacy_torch(ByteView head) {
  constexpr std::string_view kMagicNumber = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr size_t kLatestStart = 11;  // after PROTO and FRAME
  return pickle::has_signature(head) && text_of(head).find(kMagicNumber) <= kLatestStart;
}

void read_legacy_torch(const ByteSource& file, Findings& findings) {
  Budget budget;
  const pickle::Document object = load_legacy_object(file, budget);
  const pickle::Document keys = pickle::load(file, object.end(), file.size(), budget);
  const StoragePlaces places = legacy_places(file, object, keys, budget);
  const uint64_t viewed = pickle::find_tensors(object, search_in(places, budget), budget, findings);
  note_unviewed(file.size() - keys.end() - places.size() * sizeof(uint64_t), viewed, findings);
}

pickle::Document load_torch_object(const ByteSource& file) {
  const Bytes head = head_of(file);
  Budget budget;
  if (is_legacy_torch(head)) return load_legacy_object(file, budget);
  if (!is_zip(head)) fail(EINVAL, "it was not written by torch.save");
  const ZipChain chain = find_zips(file);
  if (chain.truncated) fail(ENODATA, "the file ends before its zip directory");
  return load_torch_object(file, chain.archives.front());
}

pickle::Document load_torch_object(const ByteSource& file, const ZipArchive& archive) {
  const std::vector<ZipEntry> entries = zip_entries(file, archive);
  const ZipEntry* main = find_torch_pickle(entries);
  if (main == nullptr) fail(EINVAL, "it was not written by torch.save");
  Budget budget;
  return load_entry(file, archive, *main, budget);
}

}  // namespace ckptfs::formats
