#include "store/contents/prefix.h"

namespace ckptfs {
namespace {

ContentId insert_start_of(Db& db, const Content& whole, uint64_t size, bool is_open, Flaw flaw) {
  return db.insert(
      "INSERT INTO contents (size, staged, sealed, parent, written, synced, writing, flaw) "
      "VALUES (?, 1, ?, ?, ?4, ?4, ?, ?)",
      {size, !is_open, whole.id(), Overlay{.size = size, .inherited = size}.serialize(), is_open,
       static_cast<int>(flaw)});
}

}  // namespace

ContentId insert_prefix(Db& db, Content& whole, uint64_t size) {
  whole.seal(db);
  return insert_start_of(db, whole, size, false, Flaw::none);
}

ContentId insert_open_prefix(Db& db, Content& whole, uint64_t size) {
  whole.seal_beneath_writer(db);
  return insert_start_of(db, whole, size, true, Flaw::none);
}

ContentId share_content(Db& db, Content& source, Flaw midway) {
  // Packing then fetches the bytes, so that the copy outlives what the remote holds.
  if (source.is_remote()) return insert_prefix(db, source, source.size());
  if (!source.seal_beneath_writer(db)) return source.id();
  return insert_start_of(db, source, source.size(), false, midway);
}

}  // namespace ckptfs
