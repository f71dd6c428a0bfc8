#include <gtest/gtest.h>

#include "base/wire.h"
#include "formats/npy.h"
#include "formats/zip.h"

namespace ckptfs::formats {
namespace {

// A file of zeros between two ends, which takes no memory and counts what is read of it.
class HollowFile final : public ByteSource {
 public:
  HollowFile(std::string head, uint64_t zeros, std::string tail)
      : head_(std::move(head)), tail_(std::move(tail)), tail_begin_(head_.size() + zeros) {}

  uint64_t size() const override { return tail_begin_ + tail_.size(); }
  void read(uint64_t offset, MutableBytes out) const override {
    bytes_read_ += out.size();
    for (uint8_t& byte : out) {
      byte = offset < head_.size() ? head_[offset] : 0;
      if (offset >= tail_begin_) byte = tail_.at(offset - tail_begin_);
      ++offset;
    }
  }
  uint64_t bytes_read() const { return bytes_read_; }

 private:
  std::string head_;
  std::string tail_;
  uint64_t tail_begin_;
  mutable uint64_t bytes_read_ = 0;
};

std::string four_bytes(uint64_t number) {
  WireWriter word;
  word.word(number);
  return std::string(text_of(word.bytes()).substr(0, 4));
}

std::string zip_end_record(uint64_t directory, uint64_t directory_size) {
  return "PK\5\6" + std::string(8, '\0') + four_bytes(directory_size) + four_bytes(directory) +
         std::string(2, '\0');
}

void expect_dropped_unread(const HollowFile& file, const std::string& problem) {
  const Layout layout = inspect(file);
  EXPECT_EQ(layout.problem, problem);
  EXPECT_FALSE(layout.truncated);
  EXPECT_LT(file.bytes_read(), 4 * kKiB);
}

TEST(Limits, AnOversizedDirectoryIsNotRead) {
  constexpr uint64_t kSize = kMaxZipDirectory + 1;
  expect_dropped_unread({"PK\3\4", kSize, zip_end_record(4, kSize)},
                        "its zip directory is over the limit of 32.0 MiB");
}

TEST(Limits, AnOversizedArrayHeaderIsNotRead) {
  constexpr uint64_t kSize = kMaxNpyHeader + 1;
  expect_dropped_unread({std::string("\x93NUMPY\2") + '\0' + four_bytes(kSize), kSize, ""},
                        "its array header is over the limit of 64.0 KiB");
}

TEST(Limits, AnEndlessChainOfArchivesIsGivenUp) {
  const std::string archive = "PK\3\4" + zip_end_record(4, 0);
  std::string file;
  for (size_t i = 0; i <= kMaxZipsInFile; ++i) file += archive;
  EXPECT_EQ(inspect(MemorySource(bytes_of(file))).problem,
            "it holds over the limit of 500000 zip archives");
}

}  // namespace
}  // namespace ckptfs::formats
