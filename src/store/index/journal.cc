#include "store/index/journal.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/wire.h"
#include "store/index/schema.h"

namespace ckptfs {
namespace {

// A frame is three words (checksum, body size, epoch) and a compressed body. The epoch is 0 in
// all but the last frame of a commit.
constexpr size_t kFrameHeaderBytes = 24;
constexpr size_t kFrameTarget = kMiB;
constexpr uint64_t kFrameLimit = kGiB;
constexpr uint64_t kSlackBeforeSnapshot = 16 * kKiB;

enum class Column : uint8_t { null = 0, number = 1, text = 2, blob = 3 };

class FrameWriter {
 public:
  FrameWriter(File& file, uint64_t offset) : file_(file), offset_(offset) {}

  // A row with no columns is a deleted one.
  void add(size_t table, int64_t id, const Rows* row) {
    if (rows_.bytes().size() >= kFrameTarget) write(0);
    const int columns = row != nullptr ? row->columns() : 0;
    rows_.number(table);
    rows_.signed_number(id);
    rows_.number(columns);
    for (int column = 0; column < columns; ++column) add_column(row->value(column));
  }

  // Returns the file's new size.
  uint64_t finish(uint64_t epoch) {
    write(epoch);
    return offset_;
  }

 private:
  void add_column(const Value& value) {
    const auto mark = [&](Column kind) { rows_.number(static_cast<uint8_t>(kind)); };
    if (const auto* number = std::get_if<int64_t>(&value.held)) {
      mark(Column::number);
      rows_.signed_number(*number);
    } else if (const auto* text = std::get_if<std::string_view>(&value.held)) {
      mark(Column::text);
      rows_.text(*text);
    } else if (const auto* blob = std::get_if<ByteView>(&value.held)) {
      mark(Column::blob);
      rows_.blob(*blob);
    } else {
      mark(Column::null);
    }
  }

  void write(uint64_t epoch) {
    const Bytes body = compress_metadata(rows_.take());
    WireWriter writer;
    writer.word(0);
    writer.word(body.size());
    writer.word(epoch);
    writer.raw(body);
    Bytes frame = writer.take();
    store(frame.data(), hash64(ByteView(frame).subspan(8), offset_));
    file_.write(offset_, frame);
    offset_ += frame.size();
  }

  File& file_;
  uint64_t offset_;
  WireWriter rows_;
};

// Durably replaces what `file` holds with all rows, and returns where they end.
uint64_t write_snapshot(Db& db, uint64_t epoch, File& file) {
  FrameWriter frames(file, 0);
  for (size_t table = 0; table < kJournaledTables.size(); ++table) {
    Rows row = db.query(fmt::format("SELECT * FROM {}", kJournaledTables[table]));
    while (row.next()) frames.add(table, row.signed_number(0), &row);
  }
  const uint64_t size = frames.finish(epoch);
  // Cutting the older frames off would give up the file's spare room.
  if (file.size() > size) file.write(size, Bytes(file.size() - size));
  file.sync();
  return size;
}

// Empty if no sound frame starts at `offset`.
Bytes read_frame(const File& file, uint64_t file_size, uint64_t offset) try {
  Bytes frame(kFrameHeaderBytes);
  if (file.read_some(offset, frame) != frame.size()) return {};
  const auto body_size = load<uint64_t>(&frame[8]);
  if (body_size > std::min(kFrameLimit, file_size - offset - kFrameHeaderBytes)) return {};
  frame.resize(kFrameHeaderBytes + body_size);
  file.read(offset, frame);
  if (hash64(ByteView(frame).subspan(8), offset) != load<uint64_t>(frame.data())) return {};
  return frame;
} catch (const Error& error) {
  if (!error.is_unreadable()) throw;
  return {};
}

Value read_column(WireReader& reader) {
  switch (static_cast<Column>(reader.number())) {
    case Column::null:
      return {};
    case Column::number:
      return reader.signed_number();
    case Column::text:
      return text_of(reader.blob());
    case Column::blob:
      return reader.blob();
  }
  fail_damaged("the journal holds an unknown kind of column");
}

void apply_frame(Db& db, ByteView frame) {
  const Bytes rows = decompress_metadata(frame.subspan(kFrameHeaderBytes), kFrameLimit);
  for (WireReader reader(rows); !reader.done();) {
    const uint64_t table = reader.number();
    if (table >= kJournaledTables.size()) fail_damaged("the journal names an unknown table");
    const int64_t id = reader.signed_number();
    std::vector<Value> columns(reader.count());
    std::string marks;
    for (Value& column : columns) {
      column = read_column(reader);
      marks += marks.empty() ? "?" : ", ?";
    }
    const std::string_view name = kJournaledTables[table];
    if (columns.empty()) {
      db.run(fmt::format("DELETE FROM {} WHERE id = ?", name), {id});
    } else {
      // A name may pass from one row to another within a commit, whose rows come in any order.
      db.query(fmt::format("INSERT OR REPLACE INTO {} VALUES ({})", name, marks), columns).next();
    }
  }
}

}  // namespace

Journal::Scan Journal::scan(Db* into) const {
  if (!folder_.os().exists(folder_.journal())) return {};
  const auto file = folder_.os().open(folder_.journal(), Os::Open::read);
  file->forget_cached();
  Scan scan{.file_size = file->size()};
  for (uint64_t offset = 0;;) {
    const Bytes frame = read_frame(*file, scan.file_size, offset);
    if (frame.empty()) break;
    offset += frame.size();
    if (const auto epoch = load<uint64_t>(&frame[16]); epoch != 0) {
      scan.epoch = epoch;
      scan.whole_size = offset;
    }
  }
  for (uint64_t offset = 0; into != nullptr && offset < scan.whole_size;) {
    const Bytes frame = read_frame(*file, scan.file_size, offset);
    if (frame.empty()) fail_damaged("{} changed while it was read", file->path());
    apply_frame(*into, frame);
    offset += frame.size();
  }
  return scan;
}

bool Journal::resume(uint64_t size, uint64_t snapshot_size) {
  if (size == 0 || !folder_.os().exists(folder_.journal())) return false;
  auto file = folder_.os().open(folder_.journal(), Os::Open::write);
  if (file->size() != size) return false;
  file_ = std::move(file);
  size_ = size;
  snapshot_size_ = snapshot_size;
  return true;
}

void Journal::commit(Db& db, std::set<RowId> changed, uint64_t epoch) {
  unwritten_.merge(changed);
  try {
    const bool is_due = !file_ || size_ > snapshot_size_ * 3 / 2 + kSlackBeforeSnapshot;
    if (!is_due || !try_to_write_anew(db, epoch)) append(db, epoch);
  } catch (const Error& error) {
    // Unless a write was merely refused, the file is in doubt, and the next commit starts a new
    // one.
    if (!error.is_out_of_space()) file_.reset();
    throw;
  }
  unwritten_.clear();
}

void Journal::append(Db& db, uint64_t epoch) {
  FrameWriter frames(*file_, size_);
  for (const auto& [table, id] : unwritten_) {
    Rows row =
        db.query(fmt::format("SELECT * FROM {} WHERE id = ?", kJournaledTables[table]), {id});
    frames.add(table, id, row.next() ? &row : nullptr);
  }
  const uint64_t size = frames.finish(epoch);
  std::unique_ptr<File> file = std::move(file_);  // A failed sync may have dropped pages.
  file->sync();
  file_ = std::move(file);
  size_ = size;
}

// On a full disk, the old file must do for longer. One that is in doubt has only its room to offer:
// the index is durable by now, and stands alone if a crash cuts the new snapshot short.
bool Journal::try_to_write_anew(Db& db, uint64_t epoch) {
  Os& os = folder_.os();
  try {
    write_anew(db, epoch);
    return true;
  } catch (const Error& error) {
    if (!error.is_out_of_space() || !os.exists(folder_.journal())) throw;
  }
  os.remove(StoreFolder::draft_of(folder_.journal()));
  if (file_) return false;
  std::unique_ptr<File> file = os.open(folder_.journal(), Os::Open::write);
  size_ = snapshot_size_ = write_snapshot(db, epoch, *file);
  file_ = std::move(file);
  return true;
}

void Journal::write_anew(Db& db, uint64_t epoch) {
  Os& os = folder_.os();
  const std::string draft = StoreFolder::draft_of(folder_.journal());
  const std::unique_ptr<File> file = os.open(draft, Os::Open::replace);
  const uint64_t size = write_snapshot(db, epoch, *file);
  // The old file's space goes with it, so the new one must have as much first.
  const uint64_t space = os.disk_usage(folder_.journal());
  if (space > size && file->reserve(size, space - size) == File::Reserved::no_space) {
    fail(ENOSPC, "the disk has no room for {}", draft);
  }
  file_.reset();
  os.rename(draft, folder_.journal());
  os.sync_directory(folder_.path());
  file_ = os.open(folder_.journal(), Os::Open::write);  // so that errors give this name
  size_ = snapshot_size_ = size;
}

}  // namespace ckptfs
