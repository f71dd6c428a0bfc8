#include "remote/ledger.h"

namespace ckptfs::remote::ledger {
namespace {

Digest digest_in(ByteView column) {
  WireReader in(column);
  return Digest::read(in);
}

}  // namespace

Agreements agreements(Db& db, uint64_t remote) {
  Agreements found;
  Rows rows = db.query("SELECT path, version, content, borrowed FROM remote_paths WHERE remote = ?",
                       {remote});
  while (rows.next())
    found[rows.text(0)] = {digest_in(rows.blob(1)), rows.number(2), rows.number(3) != 0};
  return found;
}

void agree(Db& db, uint64_t remote, std::string_view path, const Agreement& agreement) {
  db.run("INSERT OR REPLACE INTO remote_paths VALUES (?, ?, ?, ?, ?)",
         {remote, path, ByteView(agreement.version.bytes), agreement.content, agreement.borrowed});
}

void forget(Db& db, uint64_t remote, std::string_view path) {
  db.run("DELETE FROM remote_paths WHERE remote = ? AND path = ?", {remote, path});
}

std::optional<Twin> twin_of(Db& db, uint64_t remote, BlockId block) {
  Rows row = db.query("SELECT file, node FROM remote_blocks WHERE block = ? AND remote = ?",
                      {block, remote});
  if (!row.next()) return std::nullopt;
  return Twin{digest_in(row.blob(0)), row.number(1)};
}

BlockId block_for(Db& db, uint64_t remote, const FileRecord& record, const BlockRecord& node) {
  return db.number(
      "SELECT id FROM blocks CROSS JOIN remote_blocks ON block = id "
      "WHERE hash = ? AND size = ? AND remote = ? AND place = ?",
      {node.hash, node.size, remote, record.place_of(node)});
}

void note_twins(Db& db, uint64_t remote, const Digest& file, const FileRecord& record,
                const std::map<BlockId, BlockId>& nodes) {
  for (const auto& [block, id] : nodes) {
    const BlockRecord& node = record.node(id);
    // The block may have been collected meanwhile.
    db.run(
        "INSERT OR REPLACE INTO remote_blocks SELECT id, ?, ?, ?, ? FROM blocks "
        "WHERE id = ? AND hash = ? AND size = ?",
        {remote, ByteView(file.bytes), id, record.place_of(node), block, node.hash, node.size});
  }
}

}  // namespace ckptfs::remote::ledger
