#pragma once

// What a store remembers of its remotes, in the index's `remote_paths` and `remote_blocks`. It is
// never taken as proof that a remote has something. Losing it costs transfers, and no data.

#include <map>

#include "remote/records/file_record.h"
#include "store/index/db.h"
#include "store/inode.h"

namespace ckptfs::remote::ledger {

// The version that a path had on both sides when it last went from one to the other.
struct Agreement {
  Digest version;
  ContentId content = 0;  // which holds that version here
  bool borrowed = false;  // the name came from following the remote, and goes when it goes there
};
using Agreements = std::map<std::string, Agreement, std::less<>>;

Agreements agreements(Db& db, uint64_t remote);
void agree(Db& db, uint64_t remote, std::string_view path, const Agreement& agreement);
void forget(Db& db, uint64_t remote, std::string_view path);

// A node, in a file record, with the same bytes as a block of the store.
struct Twin {
  Digest file;
  BlockId node = 0;
};

std::optional<Twin> twin_of(Db& db, uint64_t remote, BlockId block);
// The store's block with the bytes of `node`, or 0.
BlockId block_for(Db& db, uint64_t remote, const FileRecord& record, const BlockRecord& node);
// `nodes` maps blocks to the nodes of `record`, whose name is `file`.
void note_twins(Db& db, uint64_t remote, const Digest& file, const FileRecord& record,
                const std::map<BlockId, BlockId>& nodes);

}  // namespace ckptfs::remote::ledger
