#include "remote/records/tag_record.h"

#include <linux/limits.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "ops/draft.h"
#include "vfs/virtual_node.h"

namespace ckptfs::remote {
namespace {

constexpr uint64_t kLargestRemoteFile = 2048 * kGiB;
constexpr size_t kMostRecordEntries = 200'000;

bool is_tree_path(std::string_view path) {
  std::string rejoined;
  for (const std::string_view name : split(path, '/')) {
    if (name == "." || name == ".." || name.size() > NAME_MAX || is_hidden_name(name) ||
        ops::is_draft_name(name)) {
      return false;
    }
    rejoined = join_path(rejoined, name);
  }
  return rejoined == path && path.size() < PATH_MAX && path.find('\0') == path.npos;
}

void write_attributes(const Entry& entry, WireWriter& out) {
  out.number(entry.attributes.size());
  for (const auto& [name, value] : entry.attributes) {
    out.text(name);
    out.text(value);
  }
}

void write_tag_entry(const Entry& entry, WireWriter& out) {
  out.text(entry.path);
  out.number(static_cast<uint8_t>(entry.kind));
  out.number(entry.replaces.size());
  for (const Digest& record : entry.replaces) out.raw(record.bytes);
  if (entry.kind == Entry::Kind::removal) return;
  out.number(entry.permissions);
  out.signed_number(entry.mtime);
  write_attributes(entry, out);
  if (entry.kind == Entry::Kind::link) out.text(entry.target);
  if (entry.kind == Entry::Kind::file) out.number(entry.size);
  if (!entry.has_data()) return;
  out.raw(entry.version.bytes);
  out.raw(entry.file.bytes);
}

Entry read_tag_entry(WireReader& in) {
  Entry entry{.path = in.text()};
  if (entry.path.empty() || !is_tree_path(entry.path)) fail_damaged("it holds an impossible path");
  const uint64_t kind = in.number();
  if (kind > static_cast<uint8_t>(Entry::Kind::link)) fail_damaged("it holds an unknown entry");
  entry.kind = static_cast<Entry::Kind>(kind);
  for (size_t left = in.count(); left > 0; --left) entry.replaces.push_back(Digest::read(in));
  if (entry.kind == Entry::Kind::removal) return entry;
  entry.permissions = in.number() & ACCESSPERMS;
  entry.mtime = in.signed_number();
  for (size_t left = in.count(); left > 0; --left) {
    const std::string name = in.text();
    const std::string& value = entry.attributes[name] = in.text();
    if (!name.starts_with("user.") || name.size() > XATTR_NAME_MAX ||
        name.find('\0') != name.npos || value.size() > XATTR_SIZE_MAX) {
      fail_damaged("it holds an impossible attribute");
    }
  }
  if (entry.kind == Entry::Kind::link) {
    const std::string& target = entry.target = in.text();
    if (target.empty() || target.size() >= PATH_MAX || target.find('\0') != target.npos) {
      fail_damaged("it holds an impossible link");
    }
  }
  if (entry.kind == Entry::Kind::file) entry.size = in.number();
  if (entry.size > kLargestRemoteFile) fail_damaged("it holds an impossible size");
  entry.version = entry.has_data() ? Digest::read(in) : version_without_data(entry);
  if (entry.has_data()) entry.file = Digest::read(in);
  return entry;
}

}  // namespace

Bytes TagRecord::serialize() const {
  WireWriter out;
  out.text(tag);
  out.signed_number(pushed);
  out.number(entries.size());
  for (const Entry& entry : entries) write_tag_entry(entry, out);
  if (entries.size() > kMostRecordEntries || out.bytes().size() > kTagRecordLimit / 2) {
    fail(EFBIG, "{} holds too many files to be pushed as one tag", tag);
  }
  return compress_metadata(out.bytes());
}

TagRecord TagRecord::parse(ByteView bytes) {
  const Bytes plain = decompress_metadata(bytes, kTagRecordLimit);
  WireReader in(plain);
  TagRecord record{.tag = in.text(), .pushed = in.signed_number()};
  const size_t count = in.count();
  if (!is_tree_path(record.tag)) fail_damaged("it holds an impossible path");
  if (count > kMostRecordEntries) fail_damaged("it holds too many entries");
  for (size_t i = 0; i < count; ++i) record.entries.push_back(read_tag_entry(in));
  if (!in.done()) fail_damaged("it has bytes left over");
  return record;
}

Digest version_without_data(const Entry& entry) {
  WireWriter out;
  out.number(static_cast<uint8_t>(entry.kind));
  out.text(entry.target);
  // A folder's attributes say how a tag was made, and whether it is lossy.
  if (entry.kind == Entry::Kind::folder) write_attributes(entry, out);
  return Digest::of(out.bytes());
}

}  // namespace ckptfs::remote
