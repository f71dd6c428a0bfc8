#include "formats/shard_metadata.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "formats/elements.h"
#include "support/files.h"

namespace ckptfs::formats {
namespace {

using Extents = std::vector<uint64_t>;

ShardMetadata metadata_in(std::string_view fixture) {
  return read_shard_metadata(MemorySource(test::read_fixture(fixture)));
}

const ShardedTensor& whole_named(const ShardMetadata& metadata, std::string_view name) {
  return metadata.tensors.at(std::ranges::find(metadata.tensors, name, &ShardedTensor::name) -
                             metadata.tensors.begin());
}

// The values of each tensor, appended to those already under its name.
void append_values(const Bytes& file, const Layout& layout, std::map<std::string, Bytes>& all) {
  for (const Tensor& tensor : layout.tensors) {
    Bytes values(tensor.elements() * size_of(tensor.dtype));
    read_elements(MemorySource(file), tensor, 0, values);
    all[tensor.name].insert(all[tensor.name].end(), values.begin(), values.end());
  }
}

// With only the fields that Paddle 2.6 wrote.
std::string old_paddle_metadata(std::string_view file) {
  const auto object = [](std::string_view type, const std::string& fields) {
    return fmt::format("cpaddle.distributed.checkpoint.metadata\n{}\n)\x81({}db", type, fields);
  };
  const auto chunk = [&](int row) {
    return object("LocalTensorMetadata",
                  fmt::format("Vglobal_offset\n(I{}\nI0\ntVlocal_shape\n(I2\nI3\nt", row));
  };
  return object(
             "Metadata",
             fmt::format("Vstate_dict_metadata\n(Vw\n({}{}ldVstorage_metadata\n({}V{}\nd", chunk(2),
                         chunk(0),
                         object("LocalTensorIndex", "Vtensor_key\nVw\nVglobal_offset\n(I2\nI0\nt"),
                         file)) +
         '.';
}

TEST(ShardMetadata, DescribesDcp) {
  const ShardMetadata metadata = metadata_in("dcp/step-3/.metadata");
  EXPECT_EQ(metadata.writer, ShardMetadata::Writer::torch);
  ASSERT_EQ(metadata.files.size(), 2U);
  for (const auto& [name, size] : metadata.files)
    EXPECT_EQ(size, test::read_fixture("dcp/step-3/" + name).size());
  const ShardedTensor& columns = whole_named(metadata, "columns");
  EXPECT_EQ(columns.type.value_or(ElementType()).coded_as, DType::bf16);
  EXPECT_EQ(columns.shape, (Extents{23, 25}));
  EXPECT_EQ(columns.chunks.at(1).offsets, (Extents{0, 13}));
  EXPECT_EQ(columns.chunks.at(1).shape, (Extents{23, 12}));
  EXPECT_EQ(whole_named(metadata, "model.up.bias").path.at(1).text, "up.bias");
}

TEST(ShardMetadata, NamesDcpShardsThatJoinIntoTheModel) {
  const ShardMetadata metadata = metadata_in("dcp/step-3/.metadata");
  std::map<std::string, Bytes> joined;
  for (const auto& [name, size] : metadata.files) {
    const Bytes file = test::read_fixture("dcp/step-3/" + name);
    Layout layout = inspect(MemorySource(file));
    name_dcp_tensors(layout, name, metadata);
    append_values(file, layout, joined);
  }
  const Bytes reference = test::read_fixture("dcp/reference/step-3.safetensors");
  std::map<std::string, Bytes> expected;
  append_values(reference, inspect(MemorySource(reference)), expected);
  // All others are sharded by rows, which join by appending.
  EXPECT_EQ(joined.erase("columns") + expected.erase("columns"), 2U);
  EXPECT_EQ(joined, expected);
}

TEST(ShardMetadata, DescribesNewerPaddle) {
  const ShardMetadata metadata = metadata_in("paddle/sharded/step-3/0.metadata");
  EXPECT_EQ(metadata.writer, ShardMetadata::Writer::paddle);
  const ShardedTensor& weight = whole_named(metadata, "model.1.weight");
  EXPECT_EQ(weight.type.value_or(ElementType()).coded_as, DType::bf16);
  EXPECT_EQ(weight.shape, (Extents{11, 27}));
  EXPECT_EQ(weight.path.at(1).text, "1.weight");
  EXPECT_EQ(metadata.items.size(), 26U);
  for (const ShardItem& item : metadata.items) {
    const Layout layout =
        inspect(MemorySource(test::read_fixture("paddle/sharded/step-3/" + item.file)));
    const auto tensor = std::ranges::find(layout.tensors, item.name, &Tensor::name);
    ASSERT_NE(tensor, layout.tensors.end()) << item.name;
    EXPECT_EQ(tensor->shape, item.chunk.shape);
  }
}

TEST(ShardMetadata, WorksOutShapesForOlderPaddle) {
  const ShardMetadata metadata =
      read_shard_metadata(MemorySource(bytes_of(old_paddle_metadata("1_0.distcp"))));
  EXPECT_EQ(whole_named(metadata, "w").shape, (Extents{4, 3}));
  EXPECT_FALSE(whole_named(metadata, "w").type);
  EXPECT_TRUE(metadata.files.contains("1_0.distcp"));
}

TEST(ShardMetadata, RefusesOtherPicklesAndFilesOutsideItsFolder) {
  EXPECT_EQ(test::errno_of([] { metadata_in("pickles/plain-4.pkl"); }), EINVAL);
  for (const char* file : {"/a", "../a", "a/../..", ""}) {
    EXPECT_EQ(test::errno_of(
                  [&] { read_shard_metadata(MemorySource(bytes_of(old_paddle_metadata(file)))); }),
              EBADMSG);
  }
}

}  // namespace
}  // namespace ckptfs::formats
