#pragma once

// The index's `contents` table. docs/format.md explains its columns.

#include "store/contents/overlay.h"
#include "store/contents/staging_sums.h"
#include "store/index/db.h"
#include "store/index_view.h"

namespace ckptfs::content_table {

struct StagedRow {
  Overlay overlay;
  Overlay durable;  // as of the last sync
  ContentId parent = 0;
  bool sealed = false;
  bool writing = false;
  Flaw flaw = Flaw::none;
  StagingSums sums;
  RangeSet reserved;         // see StagedContent::reserved()
  bool is_unsynced = false;  // bytes have changed since the last sync, even if no range has
  bool is_held = false;      // a writer has it open, and may change bytes that have a checksum
  bool is_lent = false;      // the kernel writes the staging file, which may be ahead of this row
};

// A large packed file that got no tensor coding.
struct UncodedRow {
  ContentId id = 0;
  uint64_t size = 0;
  std::string problem;
};

// A row of history that is all that keeps a staging file on the disk.
struct UnpackedHistory {
  uint64_t entry = 0;
  std::string path;
  bool is_trash = false;
  ContentId content = 0;
  uint64_t size = 0;
};

struct Totals {
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t remote_bytes = 0;
};

uint64_t size(Db& db, ContentId id);
std::optional<StagedRow> staged_row(Db& db, ContentId id);
ContentId last_id(Db& db);
// Oldest first.
std::vector<ContentId> staged(Db& db);
// The same, but those that are being written come last.
std::vector<ContentId> staged_closed_first(Db& db);
// The full sizes of the staged contents that no one is writing, added up.
uint64_t closed_staged_size(Db& db);
// Of any content.
uint64_t largest_size(Db& db);
// Staged or packed.
std::vector<ContentId> local(Db& db);
// Those that no inode has and that no staged content lies over.
std::vector<ContentId> unused(Db& db);
bool is_unused(Db& db, ContentId id);
// Those made within `distance` of `id` that may hold tensors of `least_size`, nearest first.
std::vector<ContentId> near(Db& db, ContentId id, uint64_t distance, uint64_t least_size);
// Those that only the trash has, or else those that only old versions have.
std::vector<ContentId> retired(Db& db, bool trashed);
// Oldest first.
std::vector<UnpackedHistory> unpacked_history(Db& db);

struct KeptFile {
  ContentId content = 0;
  uint64_t family = 0;  // 0 until it is packed
};
// The files of the tags that store/weights_only.h marks, oldest first.
std::vector<KeptFile> kept_weights(Db& db);
// The largest that have a name.
std::vector<UncodedRow> uncoded(Db& db, uint64_t least_size, size_t count);
// Of the regular files that have a name.
Totals totals(Db& db);
uint64_t named_holders(Db& db, ContentId id);

ContentId insert_staged(Db& db, const StagedRow& row);
// Does nothing once the content is packed.
void update_staged(Db& db, ContentId id, const StagedRow& row);
// Lets later files follow this one, while readers still use its staging file.
void set_coded(Db& db, ContentId id, std::string_view format, std::string_view problem,
               ContentId predecessor, const Manifest& manifest);
// These two keep the blocks' counts of uses.
void set_packed(Db& db, ContentId id, const Manifest& manifest, Flaw flaw);
void erase(Db& db, ContentId id);

}  // namespace ckptfs::content_table
