// The index's `remote_blocks` table: where remotes have the store's blocks.
// Losing it costs transfers, and no data.

#include "store/index/db.h"
#include "store/transaction.h"

namespace ckptfs {

std::optional<RemoteBlock> IndexView::remote_block(uint64_t remote, BlockId block) const {
  Rows row = db_.query("SELECT file, node, place FROM remote_blocks WHERE block = ? AND remote = ?",
                       {block, remote});
  if (!row.next()) return std::nullopt;
  return RemoteBlock{block, 0, row.bytes(0), row.number(1), row.number(2)};
}

BlockId IndexView::block_at(uint64_t remote, uint64_t place, const BlockRecord& node) const {
  return db_.number(
      "SELECT id FROM blocks CROSS JOIN remote_blocks ON block = id "
      "WHERE hash = ? AND size = ? AND remote = ? AND place = ?",
      {node.hash, node.size, remote, place});
}

void Transaction::set_remote_block(uint64_t remote, const RemoteBlock& where) {
  db_.run(
      "INSERT OR REPLACE INTO remote_blocks SELECT id, ?, ?, ?, ? FROM blocks "
      "WHERE id = ? AND hash = ?",
      {remote, where.file, where.node, where.place, where.block, where.hash});
}

}  // namespace ckptfs
