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

}  // namespace ckptfs
