#include "remote/records/format_1.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/hash.h"

namespace ckptfs::remote {
namespace {

constexpr size_t kMostTagEntries = 200'000;

// `kind` is 1 for a folder, 2 for a file and 3 for a link.
Operation read_tag_entry(WireReader& in, std::string path, uint64_t kind, Time pushed) {
  Operation op{.kind = static_cast<Operation::Kind>(kind - 1), .path = std::move(path)};
  op.permissions = in.number() & ACCESSPERMS;
  op.mtime = in.signed_number();
  op.time = op.saved = op.revised = std::max<Time>(1, std::min(op.mtime, pushed));
  for (size_t left = in.count(); left > 0; --left) {
    const std::string name = in.text();
    op.attributes[name] = in.text();
  }
  if (op.kind == Operation::Kind::link) op.target = in.text();
  if (op.kind == Operation::Kind::file) op.size = in.number();
  Digest version;
  if (op.has_data()) {
    version = Digest::read(in);
    op.file.object = Digest::read(in);
  } else {
    WireWriter out;
    out.number(kind);
    out.text(op.target);
    if (op.kind == Operation::Kind::folder) {
      out.number(op.attributes.size());
      for (const auto& [name, value] : op.attributes) {
        out.text(name);
        out.text(value);
      }
    }
    version = Digest::of(out.bytes());
  }
  // A store that is brought up from format 1 works out the same key. Versions that lived side by
  // side were in conflict, so each counts as another writer's.
  op.key = op.writer = hash64(version.bytes, hash64(op.path));
  op.require_valid();
  return op;
}

}  // namespace

TagRecord TagRecord::parse(ByteView bytes) {
  const Bytes plain = decompress_metadata(bytes, kTagRecordLimit);
  WireReader in(plain);
  in.blob();  // the tag's name
  const Time pushed = in.signed_number();
  const size_t count = in.count();
  if (count > kMostTagEntries) fail_damaged("it holds too many entries");
  TagRecord record;
  for (size_t i = 0; i < count; ++i) {
    const std::string path = in.text();
    const uint64_t kind = in.number();
    if (kind > 3) fail_damaged("it holds an unknown entry");
    for (size_t left = in.count(); left > 0; --left)
      record.ends.emplace_back(Digest::read(in), path);
    if (kind != 0) record.puts.push_back(read_tag_entry(in, path, kind, pushed));
  }
  if (!in.done()) fail_damaged("it has bytes left over");
  return record;
}

LogRecord living_entries(const std::map<Digest, TagRecord>& records) {
  std::set<std::pair<Digest, std::string>> ended;
  for (const auto& [name, record] : records) ended.insert(record.ends.begin(), record.ends.end());
  LogRecord living;
  for (const auto& [name, record] : records) {
    for (const Operation& op : record.puts) {
      if (!ended.contains({name, op.path})) living.operations.push_back(op);
    }
  }
  return living;
}

}  // namespace ckptfs::remote
