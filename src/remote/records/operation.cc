#include "remote/records/operation.h"

#include <linux/limits.h>
#include <sys/stat.h>

#include <algorithm>
#include "base/error.h"
#include "base/text.h"
#include "vfs/virtual_node.h"

namespace ckptfs::remote {
namespace {

constexpr uint64_t kLargestRemoteFile = 2048 * kGiB;
constexpr size_t kMostOperations = 4'000'000;
// Leaves room to count on from any time that a remote gives.
constexpr Time kLatestTime = INT64_MAX / 8 * 7;

bool is_tree_path(std::string_view path) {
  std::string rejoined;
  for (const std::string_view name : split(path, '/')) {
    if (name == "." || name == ".." || name.size() > NAME_MAX || is_hidden_name(name) ||
        is_draft_name(name)) {
      return false;
    }
    rejoined = join_path(rejoined, name);
  }
  return !path.empty() && rejoined == path && path.size() < PATH_MAX &&
         path.find('\0') == path.npos;
}

void write_operation(const Operation& op, WireWriter& out) {
  out.word(op.key);
  out.number(static_cast<uint8_t>(op.kind));
  out.word(op.time);
  out.word(op.writer);
  out.word(op.base);
  out.text(op.path);
  out.text(op.target);
  if (!op.is_put()) return;
  for (const Time time : {op.saved, op.revised, op.mtime}) {
    out.signed_number(static_cast<int64_t>(static_cast<uint64_t>(time) - op.time));
  }
  out.number(op.permissions);
  out.number(op.attributes.size());
  for (const auto& [name, value] : op.attributes) {
    out.text(name);
    out.text(value);
  }
  if (op.kind != Operation::Kind::file) return;
  out.number(op.size);
  out.number(static_cast<uint8_t>(op.flaw));
  out.number(op.yields ? 1 : 0);
  if (!op.has_data()) return;
  out.raw(op.digest.bytes);
  out.blob(op.file.serialize());
}

template <typename Enum>
Enum read_enum(WireReader& in, Enum last) {
  const uint64_t number = in.number();
  if (number > static_cast<uint8_t>(last)) fail_damaged("it holds an unknown kind of entry");
  return static_cast<Enum>(number);
}

Operation read_operation(WireReader& in) {
  Operation op{in.word(),
               read_enum(in, Operation::Kind::exchange),
               static_cast<Time>(in.word()),
               in.word(),
               in.word(),
               in.text(),
               in.text()};
  if (!op.is_put()) return op;
  for (Time* time : {&op.saved, &op.revised, &op.mtime}) {
    *time = static_cast<Time>(static_cast<uint64_t>(in.signed_number()) + op.time);
  }
  op.permissions = in.number() & ALLPERMS;
  op.permissions = travelling_permissions(op.mode());
  for (size_t left = in.count(); left > 0; --left) {
    const std::string name = in.text();
    op.attributes[name] = in.text();
  }
  if (op.kind != Operation::Kind::file) return op;
  op.size = in.number();
  op.flaw = read_enum(in, Flaw::writing);
  op.yields = in.number() != 0;
  if (!op.has_data()) return op;
  op.digest = Digest::read(in);
  op.file = FileRef::parse(in.blob());
  return op;
}

}  // namespace

Bytes FileRef::serialize() const {
  WireWriter out;
  out.raw(object.bytes);
  out.number(offset);
  out.number(size);
  return out.take();
}

FileRef FileRef::parse(ByteView bytes) {
  WireReader in(bytes);
  const Digest object = Digest::read(in);
  return in.done() ? FileRef{object} : FileRef{object, in.number(), in.number()};
}

uint32_t travelling_permissions(uint32_t mode) {
  return mode & (S_ISDIR(mode) ? ACCESSPERMS | S_ISGID | S_ISVTX : ACCESSPERMS);
}

uint32_t Operation::mode() const {
  return permissions | (kind == Kind::folder ? S_IFDIR : kind == Kind::link ? S_IFLNK : S_IFREG);
}

bool Operation::has_bytes_of(const Operation& other) const {
  if (kind != other.kind || size != other.size || target != other.target) return false;
  return !has_data() || file == other.file || (digest != Digest() && digest == other.digest);
}

void Operation::require_valid() const {
  const bool moves = kind == Kind::rename || kind == Kind::exchange;
  if (!is_tree_path(path) || (moves && !is_tree_path(target)))
    fail_damaged("it holds an impossible path");
  if (kind == Kind::link &&
      (target.empty() || target.size() >= PATH_MAX || target.find('\0') != target.npos)) {
    fail_damaged("it holds an impossible link");
  }
  for (const auto& [name, value] : attributes) {
    if (!name.starts_with("user.") || name.size() > XATTR_NAME_MAX ||
        name.find('\0') != name.npos || value.size() > XATTR_SIZE_MAX) {
      fail_damaged("it holds an impossible attribute");
    }
  }
  if (size > kLargestRemoteFile) fail_damaged("it holds an impossible size");
  if (key == 0 || std::min({time, saved, revised}) < 0 ||
      std::max({time, saved, revised}) > kLatestTime) {
    fail_damaged("it holds an impossible key or time");
  }
}

Bytes LogRecord::serialize() const {
  WireWriter out;
  out.number(replaces.size());
  for (const Digest& name : replaces) out.raw(name.bytes);
  out.number(operations.size());
  for (const Operation& op : operations) write_operation(op, out);
  if (operations.size() > kMostOperations || out.bytes().size() > kLogRecordLimit - kMiB) {
    fail(EFBIG, "{} changes are too many for one object of a remote", operations.size());
  }
  return compress_metadata(out.bytes());
}

LogRecord LogRecord::parse(ByteView bytes) {
  const Bytes plain = decompress_metadata(bytes, kLogRecordLimit);
  WireReader in(plain);
  LogRecord record;
  for (size_t left = in.count(); left > 0; --left) record.replaces.push_back(Digest::read(in));
  const size_t count = in.count();
  if (count > kMostOperations) fail_damaged("it holds too many entries");
  for (size_t i = 0; i < count; ++i)
    record.operations.emplace_back(read_operation(in)).require_valid();
  if (!in.done()) fail_damaged("it has bytes left over");
  return record;
}

}  // namespace ckptfs::remote
