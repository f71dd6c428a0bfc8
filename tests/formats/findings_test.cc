#include <gtest/gtest.h>

#include "base/error.h"
#include "formats/reader.h"
#include "support/files.h"

namespace ckptfs::formats {
namespace {

Layout layout_from(void (*read)(const ByteSource&, Findings&)) {
  return inspect_with({"test", nullptr, read}, MemorySource(Bytes(100)));
}

TEST(Findings, TensorsThatShareBytesGiveOneRegion) {
  Findings findings(100);
  findings.add(Tensor{.name = "late", .dtype = DType::u8, .shape = {4}, .offset = 60});
  findings.add(Tensor{.name = "part", .dtype = DType::f32, .shape = {2}, .offset = 8});
  findings.add(Tensor{.name = "whole", .dtype = DType::f32, .shape = {2, 4}, .offset = 8});
  findings.add(Tensor{.name = "tied", .dtype = DType::f32, .shape = {2, 4}, .offset = 8});
  const Layout layout = std::move(findings).finish();
  EXPECT_EQ(layout.tensors.size(), 4U);
  EXPECT_EQ(layout.regions,
            (std::vector<Region>{{"whole", DType::f32, 8, 32, 4}, {"late", DType::u8, 60, 4, 0}}));
}

TEST(Findings, AStorageStandsForItsViewsAndHoldsWholeElements) {
  Findings findings(100);
  findings.add(
      Tensor{.name = "view", .dtype = DType::f32, .shape = {3}, .strides = {2}, .offset = 4});
  findings.add(Region{"storage", DType::f32, 8, 43});
  findings.add(Tensor{.name = "own", .dtype = DType::u8, .shape = {1}, .offset = 48});
  EXPECT_EQ(std::move(findings).finish().regions,
            (std::vector<Region>{{"storage", DType::f32, 8, 40}, {"own", DType::u8, 48, 1}}));
}

TEST(Findings, RowMajorStridesAreDropped) {
  Findings findings(100);
  findings.add(Tensor{.shape = {2, 1, 3}, .strides = {3, 77, 1}});
  findings.add(Tensor{.shape = {2, 3}, .strides = {1, 2}});
  const Layout layout = std::move(findings).finish();
  EXPECT_TRUE(layout.tensors.at(0).strides.empty());
  EXPECT_FALSE(layout.tensors.at(1).strides.empty());
}

TEST(Findings, SenselessTensorsAreLeftOut) {
  for (const Tensor& tensor :
       {Tensor{.shape = {2}, .strides = {UINT64_MAX}}, Tensor{.shape = {2, 2}, .strides = {1}},
        Tensor{.shape = {kMaxElements + 1}, .strides = {0}}, Tensor{.shape = {0, UINT64_MAX}},
        Tensor{.shape = std::vector<uint64_t>(kMaxRank + 1, 1)},
        Tensor{.shape = {2}, .offset = 99}}) {
    Findings findings(100);
    findings.add(tensor);
    const Layout layout = std::move(findings).finish();
    EXPECT_TRUE(layout.tensors.empty() && layout.regions.empty());
    EXPECT_NE(layout.problem, "");
  }
}

TEST(Findings, AnEndlessTableStopsAtTheLimit) {
  const Layout layout = layout_from([](const ByteSource&, Findings& findings) {
    for (;;) findings.add(Tensor{.name = std::string(kMiB, 'n')});
  });
  EXPECT_EQ(layout.tensors.size(), kMaxTableBytes / kMiB - 1);
  EXPECT_NE(layout.problem.find("limit"), std::string::npos);
}

TEST(Findings, ReadingPastTheEndMeansTruncated) {
  const Layout layout = layout_from([](const ByteSource& file, Findings&) {
    Bytes out(2);
    file.read(99, out);
  });
  EXPECT_TRUE(layout.truncated);
}

TEST(Findings, AnErrorFromTheFileItselfPassesThrough) {
  struct Unreadable final : ByteSource {
    uint64_t size() const override { return 100; }
    void read(uint64_t /*offset*/, MutableBytes /*out*/) const override {
      fail_damaged("bad block");
    }
  };
  const Reader reader{"test", nullptr, [](const ByteSource& file, Findings&) {
                        Bytes out(1);
                        file.read(0, out);
                      }};
  EXPECT_EQ(test::errno_of([&] { inspect_with(reader, Unreadable()); }), EBADMSG);
}

}  // namespace
}  // namespace ckptfs::formats
