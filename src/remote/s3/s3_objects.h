#pragma once

#include "remote/s3/bucket.h"

namespace ckptfs::remote::s3 {

// Objects in an S3-compatible bucket. Throws for bad settings and for missing credentials.
std::unique_ptr<ObjectStore> open_objects(const Address& address, Patience patience = {});

}  // namespace ckptfs::remote::s3
