#include "store/contents/prefix.h"

#include "store/contents/contents.h"

namespace ckptfs {

ContentId insert_prefix(Db& db, Content& whole, uint64_t size) {
  const ContentId id = Contents::insert(db, &whole);
  db.run(
      "UPDATE contents SET size = ?, written = ?2, synced = ?2, sealed = 1, writing = 0 WHERE id = "
      "?",
      {size, Overlay{.size = size, .inherited = size}.serialize(), id});
  return id;
}

ContentId share_content(Db& db, Content& source, Flaw midway) {
  if (!source.seal_beneath_writer(db)) return source.id();
  const uint64_t size = source.size();
  return db.insert(
      "INSERT INTO contents (size, staged, sealed, parent, written, synced, writing, flaw) "
      "VALUES (?, 1, 1, ?, ?3, ?3, 0, ?)",
      {size, source.id(), Overlay{.size = size, .inherited = size}.serialize(),
       static_cast<int>(midway)});
}

}  // namespace ckptfs
