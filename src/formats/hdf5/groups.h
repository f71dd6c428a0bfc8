#pragma once

#include <functional>

#include "formats/hdf5/file.h"

namespace ckptfs::formats::hdf5 {

using MemberVisitor = std::function<void(std::string_view name, uint64_t object)>;

// Visits the members of a group that one of its messages lists or leads to, if any. Soft links and
// links to other files are left out.
void visit_members(File& file, Message& message, const MemberVisitor& visit);

}  // namespace ckptfs::formats::hdf5
