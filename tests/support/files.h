#pragma once

#include <functional>
#include <string>

#include "base/bytes.h"

namespace ckptfs::test {

// For tests that try every crash point or every cut. The sanitized builds, which are not optimized,
// look for memory errors, and a sample is enough for that.
#ifdef __OPTIMIZE__
inline constexpr uint64_t kSweepStride = 1;
#else
inline constexpr uint64_t kSweepStride = 11;
#endif

// A new folder, removed with all in it on destruction.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

Bytes read_file(const std::string& path);
// `name` is a path below tests/fixtures.
std::string fixture_path(std::string_view name);
Bytes read_fixture(std::string_view name);
// Makes missing folders.
void write_file(const std::string& path, ByteView bytes);
Bytes random_bytes(size_t size, uint64_t seed);

// The errno of the Error that `action` throws, or 0.
int errno_of(const std::function<void()>& action);

}  // namespace ckptfs::test
