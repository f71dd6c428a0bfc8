#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "ops/host/copy.h"
#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class Salvage : public testing::Test {
 protected:
  Salvage() {
    store.write("tag/model", model);
    store.write("tag/notes", bytes_of("intact"));
    store->sync();
  }

  // Returns the bytes of the file that the block held.
  std::vector<Range> damage_block_at(uint64_t offset) {
    Core& parts = store.core();
    const auto manifest = parts.contents.open(store->resolve("tag/model")->content)->manifest();
    const size_t block = manifest->map.locate(offset).block;
    const BlockRecord record = block_table::get(*parts.index.read(), manifest->blocks[block]);
    const std::string pack = parts.folder.pack(record.pack);
    const std::string parity = parts.folder.parity(record.pack);
    store.close();
    std::filesystem::remove(parity);  // which would mend it
    Bytes bytes = read_file(pack);
    bytes[record.offset + record.stored / 2] ^= 1;
    std::filesystem::remove(pack);
    write_file(pack, bytes);
    store.reopen();
    return manifest->map.ranges(block);
  }

  Bytes model_without(const std::vector<Range>& ranges) const {
    Bytes bytes = model;
    for (const Range& range : ranges) std::fill_n(&bytes[range.begin], range.size(), 0);
    return bytes;
  }

  ops::CopyReport salvage(const std::string& tag) {
    return ops::salvage_path(store.tree(), tag, temp / "out");
  }
  bool exists(std::string_view path) const { return std::filesystem::exists(temp / path); }

  TempDir temp;
  TestStore store;
  Bytes model = safetensors_bytes({random_weights("first", DType::f32, {300}, 1),
                                   random_weights("large", DType::f32, {1100, 1024}, 2),
                                   random_weights("last", DType::f32, {300}, 3)});
};

TEST_F(Salvage, OfASoundTagIsAnExport) {
  EXPECT_TRUE(salvage("tag").losses.empty());
  EXPECT_TRUE(read_file(temp / "out/model") == model);
}

TEST_F(Salvage, LosesOnlyTheDamagedBlock) {
  const std::vector<Range> lost = damage_block_at(4 * kMiB);  // it spans two of export's reads
  EXPECT_EQ(errno_of([&] { ops::export_path(store.tree(), "tag", temp / "out"); }), EBADMSG);
  EXPECT_FALSE(exists("out"));

  const ops::CopyReport report = salvage("tag");
  ASSERT_EQ(report.losses.size(), 1);
  EXPECT_EQ(report.losses[0].path, temp / "out/model");
  EXPECT_EQ(report.losses[0].saved_as, temp / "out/model.damaged");
  EXPECT_EQ(report.losses[0].ranges, lost);
  EXPECT_EQ(report.losses[0].tensors, std::vector<std::string>{"large"});
  EXPECT_FALSE(exists("out/model"));
  EXPECT_TRUE(read_file(temp / "out/model.damaged") == model_without(lost));
  EXPECT_EQ(text_of(read_file(temp / "out/notes")), "intact");
}

TEST_F(Salvage, MarksASingleFileWhoseHeaderIsLost) {
  const std::vector<Range> lost = damage_block_at(0);
  const ops::CopyReport report = salvage("tag/model");
  ASSERT_EQ(report.losses.size(), 1);
  EXPECT_TRUE(report.losses[0].tensors.empty());
  EXPECT_FALSE(exists("out"));
  EXPECT_TRUE(read_file(temp / "out.damaged") == model_without(lost));
}

TEST_F(Salvage, MarksEveryHardLinkAndOverwritesNothing) {
  const std::string longest(255, 'x');
  store->link(store.ino("tag/model"), store.ino("tag"), longest);
  store.write("tag/model.damaged", bytes_of("mine"));
  damage_block_at(kMiB);
  EXPECT_EQ(salvage("tag").losses.size(), 2);
  EXPECT_FALSE(exists("out/model") || exists("out/" + longest));
  EXPECT_TRUE(exists("out/model.1.damaged"));
  EXPECT_EQ(text_of(read_file(temp / "out/model.damaged")), "mine");
}

}  // namespace
}  // namespace ckptfs::test
