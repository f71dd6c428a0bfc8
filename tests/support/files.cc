#include "support/files.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/error.h"
#include "base/os.h"
#include "base/text.h"

namespace ckptfs::test {

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "ckptfs-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail_errno("create", path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::operator/(std::string_view name) const {
  return join_path(path_, name);
}

Bytes read_file(const std::string& path) {
  const auto file = Os::real().open(path, Os::Open::read);
  Bytes bytes(file->size());
  file->read(0, bytes);
  return bytes;
}

std::string fixture_path(std::string_view name) {
  return CKPTFS_FIXTURES "/" + std::string(name);
}

Bytes read_fixture(std::string_view name) {
  return read_file(fixture_path(name));
}

void write_file(const std::string& path, ByteView bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  Os::real().open(path, Os::Open::replace)->write(0, bytes);
}

Bytes random_bytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(divide_up(size, 8) * 8);
  for (size_t i = 0; i < bytes.size(); i += 8) store<uint64_t>(&bytes[i], random());
  bytes.resize(size);
  return bytes;
}

int errno_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return 0;
}

}  // namespace ckptfs::test
