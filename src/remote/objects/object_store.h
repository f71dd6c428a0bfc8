#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/os.h"
#include "base/range_set.h"

namespace ckptfs::remote {

using Variables = std::map<std::string, std::string, std::less<>>;

// Where a remote is, and what its user's environment says about reaching it.
struct Address {
  std::string url;  // s3://bucket/prefix or an absolute path, without a final '/'
  // For S3, the user's environment, with the working folder as PWD. It holds secrets: never log or
  // store it.
  Variables variables;
};

// Takes the working directory and the environment from this process. Throws EINVAL for text that
// names no remote.
Address address_of(std::string_view text);

struct ObjectInfo {
  std::string name;  // inside the folder that was listed
  uint64_t size = 0;
  Time modified = 0;  // by the remote's clock
};

// Named blobs. A key is NAME or FOLDER/NAME, of letters, digits, '-' and '.'. Thread-safe.
//
// Failures that may pass are retried with backoff, for well under a minute in all. A missing object
// throws ENOENT, refused credentials EACCES, and a remote that cannot be reached EREMOTEIO.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // The object appears whole, durably, or not at all.
  virtual void put(const std::string& key, ByteView bytes) = 0;
  // Throws a damage error for an object that is larger than `size_limit`.
  virtual Buffer get(const std::string& key, uint64_t size_limit) = 0;
  // Throws a damage error if the object ends before the range does.
  virtual Buffer get_range(const std::string& key, Range range) = 0;
  // Shows every put() that has returned. A missing folder is empty.
  virtual std::vector<ObjectInfo> list(const std::string& folder) = 0;
  // A missing object is no error.
  virtual void remove(const std::string& key) = 0;
  // Whether removed objects go on taking room, as in a bucket with versioning. It may make a
  // request. Ask after removing: where the bucket may not be asked, the answers so far tell.
  virtual bool keeps_removed_objects() { return false; }

  // Has the calls under way, and those that follow until resume(), throw ECANCELED soon.
  virtual void cancel() = 0;
  virtual void resume() = 0;
};

// Makes no request yet. Throws for bad settings.
std::unique_ptr<ObjectStore> open_object_store(const Address& address);

}  // namespace ckptfs::remote
