#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <set>

#include "formats/element_type.h"
#include "formats/elements.h"
#include "formats/torch.h"
#include "support/files.h"

namespace ckptfs::formats {
namespace {

using test::read_fixture;

Layout layout_of_fixture(std::string_view name) {
  return inspect(MemorySource(read_fixture(name)));
}

// A line as write_pickles.py makes it.
std::string listing_line(const Bytes& file, const Tensor& tensor) {
  Bytes values(tensor.elements() * size_of(tensor.dtype));
  read_elements(MemorySource(file), tensor, 0, values);
  std::vector<uint64_t> shape = tensor.shape;
  const std::map<std::string, std::string> names{
      {"f64", "float64"},
      {"f32", "float32"},
      {"f16", "float16"},
      {"bf16", "bfloat16"},
      {std::string(name_of(DType::f8_e4m3)), "float8_e4m3fn"},
      {std::string(name_of(DType::f8_e5m2)), "float8_e5m2"},
      {"i64", "int64"},
      {"i32", "int32"},
      {"i16", "int16"},
      {"i8", "int8"},
      {"u64", "uint64"},
      {"u32", "uint32"},
      {"u16", "uint16"},
      {"u8", "uint8"},
      {"bool", "bool"},
      {"C64", "complex64"},
      {"C128", "complex128"}};
  const bool is_complex = !tensor.foreign_type.empty();
  if (is_complex) shape.back() /= tensor.foreign_type == "C64" ? 8 : 16;
  std::string line =
      tensor.name + ' ' +
      names.at(is_complex ? tensor.foreign_type : std::string(name_of(tensor.dtype))) + " [";
  for (const uint64_t extent : shape)
    line += fmt::format("{}{}", line.ends_with('[') ? "" : ",", extent);
  line += "] =";
  for (const uint8_t byte : values) line += fmt::format("{:02x}", byte);
  return line + '\n';
}

std::string listing_of(std::string_view fixture) {
  const Bytes file = read_fixture(fixture);
  std::string listing;
  for (const Tensor& tensor : inspect(MemorySource(file)).tensors)
    listing += listing_line(file, tensor);
  return listing;
}

std::vector<std::tuple<std::string, DType, uint64_t>> base_keys(const Layout& layout) {
  std::vector<std::tuple<std::string, DType, uint64_t>> keys;
  keys.reserve(layout.regions.size());
  for (const Region& region : layout.regions)
    keys.emplace_back(region.name, region.dtype, region.row_elements);
  std::ranges::sort(keys);
  return keys;
}

template <typename T>
T named(const std::vector<T>& all, std::string_view name) {
  const auto found = std::ranges::find(all, name, &T::name);
  EXPECT_NE(found, all.end()) << name;
  return found == all.end() ? T() : *found;
}

struct Sample {
  std::string_view fixture;
  std::string_view format;
  size_t magic_size;
};

constexpr std::array<Sample, 8> kListedSamples{{
    {"pickles/nested.pt", "torch", 4},
    {"pickles/kinds.pt", "torch", 4},
    {"pickles/arrays.pt", "torch", 4},
    {"pickles/legacy.pt", "torch-legacy", 2},
    {"pickles/arrays-3.pkl", "pickle", 2},
    {"pickles/arrays-5.pkl", "pickle", 2},
    {"pickles/arrays.npz", "npz", 4},
    {"pickles/columns.npy", "npy", 6},
}};

TEST(PickledFiles, HoldWhatTheFrameworkLoads) {
  for (const Sample& sample : kListedSamples) {
    SCOPED_TRACE(sample.fixture);
    const Layout layout = layout_of_fixture(sample.fixture);
    EXPECT_EQ(layout.format, sample.format);
    EXPECT_EQ(layout.problem, "");
    EXPECT_FALSE(layout.truncated);
    EXPECT_EQ(listing_of(sample.fixture),
              text_of(read_fixture(fmt::format("{}.expected", sample.fixture))));
  }
}

TEST(PickledFiles, AreTruncatedAtEveryCut) {
  for (const Sample& sample : kListedSamples) {
    const Bytes file = read_fixture(sample.fixture);
    for (size_t size = sample.magic_size; size < file.size(); size += test::kSweepStride) {
      const Layout layout = inspect(MemorySource({file.data(), size}));
      ASSERT_TRUE(layout.truncated && !layout.format.empty() && !layout.problem.empty())
          << sample.fixture << " cut to " << size;
    }
  }
}

TEST(PickledFiles, KeepTheLayoutsPromisesWhenDamaged) {
  std::mt19937 random(1);
  for (const Sample& sample : kListedSamples) {
    const Bytes whole = read_fixture(sample.fixture);
    for (int round = 0; round < 300; round += test::kSweepStride) {
      Bytes file = whole;
      for (int i = 0; i <= round % 3; ++i) file[random() % file.size()] = random();
      const Layout layout = inspect(MemorySource(file));
      for (const Tensor& tensor : layout.tensors)
        ASSERT_LE(tensor.offset + tensor.span(), file.size());
      std::set<std::string> names;
      for (const Region& region : layout.regions) ASSERT_TRUE(names.insert(region.name).second);
    }
  }
}

TEST(Torch, GivesEachStorageOneRegionWithALastingName) {
  const Layout layout = layout_of_fixture("pickles/nested.pt");
  const Region flat = named(layout.regions, "views.1");
  EXPECT_EQ(flat.size, 24 * sizeof(float));
  EXPECT_EQ(flat.row_elements, 6U);
  EXPECT_EQ(named(layout.tensors, "views.0").offset, flat.offset + 6 * sizeof(float));
  EXPECT_EQ(named(layout.tensors, "tied").offset, named(layout.regions, "model.weight").offset);
  EXPECT_NE(named(layout.regions, "a.b").offset, named(layout.regions, "a.b#2").offset);
  // The legacy format keys and orders its storages by address.
  EXPECT_EQ(base_keys(layout_of_fixture("pickles/legacy.pt")), base_keys(layout));
}

TEST(Torch, KeepsKeyPaths) {
  EXPECT_EQ(named(layout_of_fixture("pickles/nested.pt").tensors, "a.-1.0").path,
            (std::vector<Key>{
                {Key::Kind::text, "a"}, {Key::Kind::integer, "-1"}, {Key::Kind::position, "0"}}));
}

TEST(PickledFiles, SayWhyDataIsKeptAsBytes) {
  for (const auto& [fixture, reason] : {std::pair{"pickles/big-endian.pt", "big-endian"},
                                        {"pickles/compressed.npz", "compressed"},
                                        {"paddle/reference/protocol-2.pdparams", "protocol"}}) {
    const Layout layout = layout_of_fixture(fixture);
    EXPECT_NE(layout.problem.find(reason), std::string::npos) << layout.problem;
    EXPECT_FALSE(layout.truncated);
    for (const Region& region : layout.regions) EXPECT_EQ(region.dtype, DType::bytes);
  }
  EXPECT_EQ(named(layout_of_fixture("pickles/kinds.pt").regions, "complex64").dtype, DType::f32);
  EXPECT_EQ(layout_of_fixture("pickles/records.npy").tensors.at(0).span(), 3U * 16);
}

TEST(PickledFiles, KeepRegionNamesFromStepToStep) {
  for (const std::string_view path :
       {"dcp/step-#/__1_0.distcp", "paddle/single/step-#/model.pdopt",
        "paddle/sharded/step-#/1_0.distcp",
        "deepspeed/2-ranks/zero2/global_step#/mp_rank_00_model_states.pt",
        "deepspeed/2-ranks/zero3/global_step#/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"}) {
    const auto at = [&](const char* step) {
      return layout_of_fixture(std::string(path).replace(path.find('#'), 1, step));
    };
    EXPECT_EQ(at("3").problem, "") << path;
    EXPECT_FALSE(at("3").regions.empty()) << path;
    EXPECT_EQ(base_keys(at("2")), base_keys(at("3"))) << path;
  }
}

TEST(Paddle, HoldsItsWeightsAndMasterWeightsInEveryProtocol) {
  const Bytes reference = read_fixture("paddle/reference/step-3.safetensors");
  const std::vector<Tensor> wholes = inspect(MemorySource(reference)).tensors;
  const auto line = [&](const std::string& prefix, const std::string& name, DType dtype) {
    Tensor tensor = named(wholes, prefix + name);
    tensor.name = name;
    tensor.dtype = dtype;
    return listing_line(reference, tensor);
  };
  const std::string weights = line("model.", "0.weight", DType::bf16) +
                              line("model.", "1.weight", DType::bf16) +
                              line("model.", "1.bias", DType::bf16);
  for (const int protocol : {3, 4, 5})
    EXPECT_EQ(listing_of(fmt::format("paddle/reference/protocol-{}.pdparams", protocol)), weights);
  const std::string master = line("optimizer.", "master_weights.linear_0.w_0", DType::f32);
  for (const int protocol : {3, 4}) {
    EXPECT_NE(listing_of(fmt::format("paddle/reference/protocol-{}.pdopt", protocol)).find(master),
              std::string::npos);
  }
}

TEST(DeepSpeed, ShowsItsSettings) {
  const Bytes file = read_fixture(
      "deepspeed/3-ranks/zero2/global_step3/bf16_zero_pp_rank_2_mp_rank_00_optim_states.pt");
  const pickle::Document object = load_torch_object(MemorySource(file));
  const pickle::Value& state = object.root().find("optimizer_state_dict");
  EXPECT_EQ(state.find("zero_stage").integer(), 2);
  EXPECT_EQ(state.find("partition_count").item(0).integer(), 3);
}

TEST(Zip, IsWholeOnlyWhereAnArchiveEnds) {
  const Bytes file = read_fixture("dcp/step-3/__0_0.distcp");
  const std::vector<ZipArchive> archives = find_zips(MemorySource(file)).archives;
  ASSERT_EQ(archives.size(), 20U);
  for (size_t size = archives[0].end; size <= archives[1].end; ++size) {
    const Layout layout = inspect(MemorySource({file.data(), size}));
    ASSERT_EQ(layout.truncated, size != archives[0].end && size != archives[1].end) << size;
    ASSERT_FALSE(layout.tensors.empty());
  }
  Bytes followed = file;
  followed.resize(file.size() + 100, 'x');
  EXPECT_EQ(inspect(MemorySource(followed)), inspect(MemorySource(file)));
}

uint32_t bitwise_crc32(ByteView bytes) {
  uint32_t crc = UINT32_MAX;
  for (const uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xedb88320;
  }
  return ~crc;
}

TEST(Zip, FindsBothCopiesOfEachCrc) {
  for (const char* fixture : {"dcp/step-3/__0_0.distcp", "pickles/arrays.npz"}) {
    const Bytes file = read_fixture(fixture);
    const MemorySource source(file);
    const ZipArchive archive = find_zips(source).archives.back();
    const std::vector<ZipEntry> entries = zip_entries(source, archive);
    ASSERT_FALSE(entries.empty());
    for (const ZipEntry& entry : entries) {
      const uint32_t crc =
          bitwise_crc32({&file[zip_data_offset(source, archive, entry)], entry.stored_size});
      const std::vector<uint64_t> offsets = zip_crc_offsets(source, archive, entry);
      EXPECT_EQ(offsets.size(), 2U);
      for (const uint64_t offset : offsets)
        EXPECT_EQ(load<uint32_t>(&file[offset]), crc) << entry.name;
    }
  }
}

TEST(Zip, ReadsSizesAndOffsetsFromZip64Fields) {
  EXPECT_EQ(listing_of("pickles/zip64.npz"), text_of(read_fixture("pickles/arrays.npz.expected")));
}

}  // namespace
}  // namespace ckptfs::formats
