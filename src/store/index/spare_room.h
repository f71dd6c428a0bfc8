// Spare room is disk space that is set aside past the end of a file, so that the file can grow on a
// full disk. It cannot pass from one file to another: a program that keeps writing takes whatever
// comes free. A file also loses it when it is truncated, even to the size that it has.
//
// Thread-safe, but nobody may change the file's size during a call.
#pragma once

#include "base/os.h"

namespace ckptfs {

// Brings the file's spare room to about `bytes`, if the disk can afford that. Says whether it has
// that much now, which it never has on a filesystem that cannot set space aside.
bool keep_spare_room(Os& os, const std::string& path, uint64_t bytes);

}  // namespace ckptfs
