#pragma once

// The parity that lies beside each object that is named by its digest. Thread-safe.

#include "remote/objects/object_store.h"
#include "remote/records/digest.h"

namespace ckptfs::remote {

std::string parity_key(const Digest& name);
// Returns its size.
uint64_t put_parity(ObjectStore& objects, const Digest& name, ByteView bytes);

enum class ParityState : uint8_t { whole, missing, damaged };
ParityState check_parity(ObjectStore& objects, const Digest& name);

// The right bytes of the damaged object at `key`, or nothing if its parity cannot give them.
std::optional<Buffer> mend_object(ObjectStore& objects, const std::string& key, const Digest& name);

}  // namespace ckptfs::remote
