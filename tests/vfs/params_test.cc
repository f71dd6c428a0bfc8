#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/text.h"
#include "formats/npy.h"
#include "support/test_store.h"
#include "views/parameter_file.h"
#include "views/parameter_names.h"

namespace ckptfs {
namespace {

using test::NamedTensor;
using test::random_weights;
using test::safetensors_bytes;
using NameList = std::vector<std::string>;

Bytes flattened(const Slices& slices) {
  Bytes bytes;
  for (const Slice& slice : slices)
    bytes.insert(bytes.end(), slice.bytes.begin(), slice.bytes.end());
  return bytes;
}

// For f32 and bf16 tensors.
Bytes expected_npy(const NamedTensor& tensor) {
  Bytes file = formats::npy_header(DType::f32, tensor.shape);
  for (size_t i = 0; i < tensor.values.size(); ++i) {
    if (tensor.dtype == DType::bf16 && i % 2 == 0) file.resize(file.size() + 2);
    file.push_back(tensor.values[i]);
  }
  return file;
}

class Params : public testing::Test {
 protected:
  void pack_and_reopen() {
    store_->sync();
    store_.reopen();
  }

  std::unique_ptr<Handle> open(std::string_view path) {
    return store_->open(store_.ino(path), O_RDONLY);
  }

  Bytes read(std::string_view path, uint64_t piece = 128 * kKiB) {
    const auto handle = open(path);
    Bytes all;
    for (Bytes part; !(part = flattened(handle->read(all.size(), piece))).empty();)
      all.insert(all.end(), part.begin(), part.end());
    EXPECT_EQ(all.size(), store_->resolve(path).value().size);
    return all;
  }

  NameList list(std::string_view path) {
    NameList names;
    for (const DirectoryEntry& entry : store_->list(store_.ino(path))) names.push_back(entry.name);
    std::ranges::sort(names);
    return names;
  }

  test::TestStore store_;
  const NamedTensor weight_ = random_weights("w", DType::bf16, {30, 7}, 1);
};

TEST_F(Params, MirrorsFoldersAndFilesWithTensors) {
  store_.write("tag/model", safetensors_bytes({weight_}));
  store_.write("tag/config.json", bytes_of("{}"));
  store_.write("tag/empty", {});
  store_.write("tag/ema/model", safetensors_bytes({weight_}));
  store_->make(store_.ino("tag"), "link", {.mode = S_IFLNK | 0777, .target = "model"});
  EXPECT_EQ(list("tag"), (NameList{"config.json", "ema", "empty", "link", "model"}));
  EXPECT_EQ(list("tag/.params"), (NameList{"ema", "model"}));
  EXPECT_EQ(list(".params/tag/ema/model"), NameList{"w.npy"});
  for (const char* missing :
       {"config.json", "link", ".params", "model/w", "model/x.npy", "model/.npy"}) {
    EXPECT_FALSE(store_->resolve(join_path("tag/.params", missing))) << missing;
  }
  EXPECT_EQ(test::errno_of([&] { store_->open(store_.ino("tag/.params/model/w.npy"), O_RDWR); }),
            EROFS);
}

TEST_F(Params, ServesBothFormatsInPiecesOfAnySizeBeforeAndAfterPacking) {
  const std::vector<NamedTensor> tensors{weight_, random_weights("scalar", DType::f32, {}, 2),
                                         random_weights("none", DType::bf16, {3, 0}, 3),
                                         random_weights("odd", DType::f32, {5, 1, 3}, 4)};
  store_.write("m", safetensors_bytes(tensors));
  for (int round = 0; round < 2; ++round, pack_and_reopen()) {
    for (const NamedTensor& tensor : tensors) {
      for (const uint64_t piece : {uint64_t{1}, uint64_t{7}, UINT64_MAX}) {
        EXPECT_EQ(read(".params/m/" + tensor.name + ".npy", piece), expected_npy(tensor));
        EXPECT_EQ(read(".params/m/" + tensor.name + ".safetensors", piece),
                  safetensors_bytes({tensor}));
      }
    }
  }
}

TEST_F(Params, ReadsDecodeOnlyThatTensorsBlocks) {
  const NamedTensor wanted = random_weights("b", DType::bf16, {1024, 1024}, 2);
  const auto blocks_for = [&](const std::vector<NamedTensor>& tensors) {
    store_.write("m", safetensors_bytes(tensors));
    pack_and_reopen();
    list(".params/m");
    const uint64_t before = store_->status().blocks_decoded;
    EXPECT_TRUE(read(".params/m/b.npy") == expected_npy(wanted));
    return store_->status().blocks_decoded - before;
  };
  const uint64_t alone = blocks_for({wanted});
  EXPECT_GT(alone, 0U);
  EXPECT_EQ(blocks_for({random_weights("a", DType::f32, {1024, 1024}, 1), wanted,
                        random_weights("c", DType::f32, {1024, 1024}, 3)}),
            alone);
}

TEST_F(Params, AnOpenFileOutlivesPackingAndDeletion) {
  store_.write("m", safetensors_bytes({weight_}));
  const auto handle = open(".params/m/w.npy");
  store_->sync();
  EXPECT_EQ(flattened(handle->read(0, kMiB)), expected_npy(weight_));
  store_->unlink(kRootIno, "m");
  store_->sync();
  EXPECT_FALSE(store_->resolve(".params/m"));
  EXPECT_EQ(flattened(handle->read(0, kMiB)), expected_npy(weight_));
}

TEST_F(Params, AnEditGivesANewFileAndNeverChangesAnOpenOne) {
  for (const bool packed : {false, true}) {
    store_.write("m", safetensors_bytes({weight_}));
    if (packed) store_->sync();
    const Ino before = store_.ino(".params/m/w.npy");
    const auto handle = open(".params/m/w.npy");
    NamedTensor edited = weight_;
    test::nudge(edited, 1, 1);
    store_->open(store_.ino("m"), O_WRONLY)->write(0, safetensors_bytes({edited}));
    EXPECT_NE(store_.ino(".params/m/w.npy"), before);
    EXPECT_EQ(read(".params/m/w.npy"), expected_npy(edited));
    const int error =
        test::errno_of([&] { EXPECT_EQ(flattened(handle->read(0, kMiB)), expected_npy(weight_)); });
    EXPECT_TRUE(error == 0 || error == ESTALE) << error;
  }
}

TEST_F(Params, StridedViewsAreGatheredAcrossWindows) {
  constexpr uint64_t kRows = 2050;
  constexpr uint64_t kColumns = 2100;
  const Bytes stored = test::random_bytes(2 * kRows * kColumns, 1);
  store_.write("storage", stored);
  NamedTensor expected{"t", DType::bf16, {kRows, kColumns}, Bytes(stored.size())};
  for (uint64_t i = 0; i < kRows * kColumns; ++i) {
    std::memcpy(&expected.values[2 * i], &stored[2 * (i % kColumns * kRows + i / kColumns)], 2);
  }
  const auto view = store_->view(store_.ino("storage"));
  const auto layout = std::make_shared<formats::Layout>();
  layout->tensors = {
      {.name = "t", .dtype = DType::bf16, .shape = expected.shape, .strides = {1, kRows}}};
  const auto file = open_parameter_file(
      {.view = view, .identity = view->identity(), .layout = layout}, 0, ParameterFormat::npy);
  const Bytes npy = expected_npy(expected);
  EXPECT_TRUE(flattened(file->read(0, UINT64_MAX)) == npy);
  EXPECT_EQ(flattened(file->read(npy.size() - 7, 99)), Bytes(npy.end() - 7, npy.end()));
}

TEST_F(Params, FindsAnyOfAHundredThousandTensors) {
  std::vector<NamedTensor> tensors;
  for (uint32_t i = 0; i < 100'000; ++i) {
    tensors.push_back({fmt::format("layers.{}.bias", i), DType::f32, {1}, Bytes(4)});
    store(tensors.back().values.data(), i);
  }
  store_.write("m", safetensors_bytes(tensors));
  store_->retain(store_.ino(".params/m"));  // as the kernel does
  EXPECT_EQ(list(".params/m").size(), tensors.size());
  for (size_t i = 0; i < tensors.size(); i += 99) {
    ASSERT_EQ(read(".params/m/" + tensors[i].name + ".npy"), expected_npy(tensors[i]));
  }
}

ParameterNames names_for(const NameList& names) {
  std::vector<formats::Tensor> tensors;
  for (const std::string& name : names) tensors.push_back({.name = name});
  return ParameterNames(tensors);
}

TEST(ParameterNames, EscapesOnlyWhatItMust) {
  EXPECT_EQ(names_for({"h.0.größe", "a/b", "a%2Fb", "..", std::string("\0\n", 2), "w", "w", "w%~2",
                       "w", "", ""})
                .stems(),
            (NameList{"h.0.größe", "a%2Fb", "a%252Fb", "%2E.", "%00%0A", "w", "w%~2", "w%25~2",
                      "w%~3", "%~1", "%~2"}));
}

TEST(ParameterNames, LongNamesFitAndStayApart) {
  const std::string longest(NAME_MAX - kSafetensorsSuffix.size(), 'x');
  const std::string prefix(199, 'y');
  const NameList names{longest,
                       longest,
                       longest + "1",
                       longest + "2",
                       longest + "2",
                       prefix + "é" + longest,
                       prefix + "/" + longest};
  const ParameterNames table = names_for(names);
  EXPECT_EQ(table.stems()[0], longest);
  EXPECT_TRUE(table.stems()[5].starts_with(prefix + "%+"));
  EXPECT_TRUE(table.stems()[6].starts_with(prefix + "%+"));
  for (size_t i = 0; i < names.size(); ++i) {
    EXPECT_LE(table.stems()[i].size(), longest.size());
    EXPECT_EQ(table.find(table.stems()[i]), i);
  }
}

TEST_F(Params, TakesDcpNamesFromTheMetadataOnceItIsWhole) {
  const std::string folder = "tag/.params/__0_0.distcp";
  store_.write("tag/__0_0.distcp", test::read_fixture("dcp/step-3/__0_0.distcp"));
  const NameList positions = list(folder);
  const Bytes last = read(folder + "/item-19.npy");
  const Bytes metadata = test::read_fixture("dcp/step-3/.metadata");
  store_.write("tag/.metadata", ByteView(metadata).first(100));
  EXPECT_EQ(list(folder), positions);
  store_.write("tag/.metadata", metadata);
  EXPECT_EQ(read(folder + "/columns.npy"), last);
  pack_and_reopen();
  EXPECT_EQ(read(folder + "/columns.npy"), last);
  for (const std::string& name : list(folder)) EXPECT_FALSE(name.starts_with("item-")) << name;
}

}  // namespace
}  // namespace ckptfs
