#pragma once

#include <array>
#include <string_view>

namespace ckptfs {

// The tables that the journal mirrors. The others can be derived from these and the packs.
// Their positions here are part of the store format. Never write to them with OR REPLACE or with
// a DELETE that has no WHERE: SQLite does not report those changes.
inline constexpr std::array<std::string_view, 8> kJournaledTables{
    "settings", "inodes", "entries", "xattrs", "history", "contents", "feed", "remotes"};

// docs/format.md explains each column.
inline constexpr const char* kSchema = R"(
CREATE TABLE settings (id INTEGER PRIMARY KEY, name TEXT, value INTEGER);

CREATE TABLE inodes (
  id INTEGER PRIMARY KEY AUTOINCREMENT, mode INTEGER, uid INTEGER, gid INTEGER, links INTEGER,
  device INTEGER, atime INTEGER, mtime INTEGER, ctime INTEGER, content INTEGER, target TEXT,
  frozen INTEGER DEFAULT 0);
CREATE INDEX inodes_by_content ON inodes (content);
CREATE INDEX nameless_inodes ON inodes (id) WHERE links = 0;

CREATE TABLE entries (id INTEGER PRIMARY KEY, parent INTEGER, name TEXT, inode INTEGER);
CREATE UNIQUE INDEX entries_by_name ON entries (parent, name);
CREATE INDEX entries_by_inode ON entries (inode);

CREATE TABLE xattrs (id INTEGER PRIMARY KEY, inode INTEGER, name TEXT, value BLOB);
CREATE UNIQUE INDEX xattrs_by_name ON xattrs (inode, name);

CREATE TABLE history (
  id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT, inode INTEGER, retired INTEGER,
  deleted INTEGER, trashed INTEGER);
CREATE INDEX history_by_path ON history (path);
CREATE INDEX history_by_inode ON history (inode);

CREATE TABLE contents (
  id INTEGER PRIMARY KEY AUTOINCREMENT, size INTEGER, staged INTEGER, sealed INTEGER,
  parent INTEGER, written BLOB, synced BLOB, writing INTEGER, flaw INTEGER, format TEXT,
  problem TEXT, family INTEGER, name_key INTEGER, predecessor INTEGER, sketch BLOB, manifest BLOB,
  remote BLOB);
CREATE INDEX staged_contents ON contents (id) WHERE staged;
CREATE INDEX contents_by_family ON contents (family);
CREATE INDEX contents_by_name ON contents (name_key);

CREATE TABLE families (id INTEGER PRIMARY KEY);
CREATE TABLE family_keys (
  key INTEGER, since INTEGER, family INTEGER, PRIMARY KEY (key, since)) WITHOUT ROWID;

CREATE TABLE packs (id INTEGER PRIMARY KEY AUTOINCREMENT, size INTEGER, dead INTEGER);

CREATE TABLE blocks (
  id INTEGER PRIMARY KEY, hash INTEGER, dtype INTEGER, size INTEGER, coding INTEGER, base INTEGER,
  extra INTEGER, cost INTEGER, span INTEGER, pack INTEGER, offset INTEGER, stored INTEGER,
  checksum INTEGER, uses INTEGER);
CREATE INDEX blocks_by_hash ON blocks (hash);
CREATE INDEX blocks_by_pack ON blocks (pack);
CREATE INDEX blocks_by_base ON blocks (base) WHERE base != 0;
CREATE INDEX blocks_by_extra ON blocks (extra) WHERE extra != 0;
CREATE INDEX unused_blocks ON blocks (id) WHERE uses = 0;

CREATE TABLE remote_blocks (
  block INTEGER, remote INTEGER, file BLOB, node INTEGER, place INTEGER,
  PRIMARY KEY (block, remote)) WITHOUT ROWID;
)";

// What format 2 adds. Running it again changes nothing.
inline constexpr const char* kSchemaOfFormat2 = R"(
CREATE TABLE IF NOT EXISTS feed (
  id INTEGER PRIMARY KEY, key INTEGER, kind INTEGER, time INTEGER, path TEXT, target TEXT,
  folder INTEGER, source INTEGER, inode INTEGER, start INTEGER, saved INTEGER, revised INTEGER,
  base INTEGER, holder INTEGER);
CREATE INDEX IF NOT EXISTS feed_by_key ON feed (key);
CREATE INDEX IF NOT EXISTS feed_by_time ON feed (time);
CREATE INDEX IF NOT EXISTS feed_by_inode ON feed (inode);
CREATE INDEX IF NOT EXISTS held_history ON history (id) WHERE deleted >= 2;
CREATE INDEX IF NOT EXISTS weights_only ON entries (parent) WHERE name = '.weights-only';
CREATE TABLE IF NOT EXISTS remotes (id INTEGER PRIMARY KEY, url TEXT, sent_until INTEGER);
)";

}  // namespace ckptfs
