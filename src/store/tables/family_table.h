#pragma once

// Finds earlier files that a new one may follow. The work does not grow with their number.

#include "store/index/db.h"
#include "store/inode.h"
#include "store/packing/signature.h"

namespace ckptfs::family_table {

// Makes `content` a candidate for later files.
void enrol(Db& db, ContentId content, const Signature& signature,
           const std::vector<RegionKeys>& keys);
// Forgets the families that have no member left.
void prune(Db& db);

// A few members of the signature's family, nearest first. The newest members, those with the same
// file name and `hints` are always weighed; older ones are searched.
std::vector<ContentId> nearest(Db& db, const Signature& signature,
                               const std::vector<ContentId>& hints);
// The newest families that hold a region with this key.
std::vector<uint64_t> with_key(Db& db, uint32_t key);
std::vector<ContentId> newest_members(Db& db, uint64_t family, size_t count);
std::vector<ContentId> newest_namesakes(Db& db, uint64_t name_key, size_t count);

}  // namespace ckptfs::family_table
