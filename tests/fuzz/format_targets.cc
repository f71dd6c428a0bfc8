// The input is a checkpoint file.

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/elements.h"
#include "formats/flax.h"
#include "formats/gguf.h"
#include "formats/hdf5/hdf5.h"
#include "formats/npy.h"
#include "formats/onnx.h"
#include "formats/pickle/load.h"
#include "formats/reader.h"
#include "formats/safetensors.h"
#include "formats/shard_metadata.h"
#include "formats/torch.h"
#include "fuzz/target.h"
#include "store/blocks/manifest.h"
#include "support/files.h"

namespace ckptfs::fuzz {
namespace {

using formats::Layout;
using formats::Tensor;

// A file of which only `allowed` may be read.
class FencedSource final : public ByteSource {
 public:
  FencedSource(ByteView file, Range allowed) : file_(file), allowed_(allowed) {}
  uint64_t size() const override { return file_.size(); }
  void read(uint64_t offset, MutableBytes out) const override {
    require(
        offset >= allowed_.begin && offset <= allowed_.end && out.size() <= allowed_.end - offset,
        "reads stay in bounds");
    copy_bytes(file_.subspan(offset, out.size()), out.data());
  }

 private:
  ByteView file_;
  Range allowed_;
};

ByteView element_at(ByteView file, const Tensor& tensor, uint64_t number) {
  uint64_t place = number;
  if (!tensor.strides.empty()) {
    place = 0;
    for (size_t axis = tensor.shape.size(); axis-- > 0; number /= tensor.shape[axis]) {
      place += number % tensor.shape[axis] * tensor.strides[axis];
    }
  }
  return file.subspan(tensor.offset + place * size_of(tensor.dtype), size_of(tensor.dtype));
}

void check_elements(ByteView file, const Tensor& tensor) {
  const FencedSource source(file, {tensor.offset, tensor.offset + tensor.span()});
  const size_t width = size_of(tensor.dtype);
  const uint64_t count = std::min<uint64_t>(tensor.elements(), tensor.strides.empty() ? 1 : 24);
  Bytes values(count * width);
  for (const uint64_t first : {(tensor.elements() - count) / 3, tensor.elements() - count}) {
    formats::read_elements(source, tensor, first, values);
    for (uint64_t i = 0; i < count; ++i) {
      require(same_bytes({&values[i * width], width}, element_at(file, tensor, first + i)),
              "elements come from where the strides say");
    }
  }
}

void check_stored_form(const Layout& layout, uint64_t file_size) {
  std::vector<Extent> runs;
  std::set<std::string_view> names;
  for (const formats::Region& region : layout.regions) {
    require(names.insert(region.name).second, "a region's name is unique");
    runs.push_back({region.offset, region.size, region.dtype});
  }
  const BlockMap map(file_size, std::move(runs));
  require(parse_layout(serialize_layout(layout), map) == layout, "a layout survives being stored");
}

bool check_file(ByteView file) {
  const Layout layout = formats::inspect(FencedSource(file, {0, file.size()}));
  check_places(layout, file.size());
  check_stored_form(layout, file.size());
  require(!layout.truncated || !layout.problem.empty(), "a file that is cut short has a problem");
  require(printable(layout.problem) == layout.problem, "a problem is safe to print");
  for (const Tensor& tensor : layout.tensors) check_elements(file, tensor);
  return layout.problem.empty() && !layout.tensors.empty();
}

// The first two items of a .distcp file; a whole one is too large to mutate quickly.
Bytes short_distcp() {
  Bytes file = test::read_fixture("dcp/step-2/__0_0.distcp");
  file.resize(formats::find_zips(MemorySource(file)).archives.at(1).end);
  return file;
}

// Its seeds are the fixtures whose format starts with `seed_format`.
Target file_target(const char* name, bool (*recognizes)(ByteView), const char* seed_format) {
  const auto is_ours = [=](ByteView file) {
    return !file.empty() && recognizes(file.first(std::min(file.size(), formats::kHeadSize)));
  };
  const auto seeds = [=] {
    std::vector<Bytes> files = small_fixtures();
    files.push_back(short_distcp());
    std::erase_if(files, [&](const Bytes& file) {
      return !is_ours(file) ||
             !formats::inspect(MemorySource(file)).format.starts_with(seed_format);
    });
    return files;
  };
  return {name, [=](ByteView file) { return is_ours(file) && check_file(file); }, seeds};
}

bool is_numpy(ByteView head) {
  return formats::is_npy(head) || formats::is_zip(head);
}

bool is_bare_pickle(ByteView head) {
  return formats::pickle::has_signature(head) && !formats::is_legacy_torch(head);
}

void check_shards(const formats::ShardMetadata& metadata) {
  for (const formats::ShardedTensor& tensor : metadata.tensors) {
    for (const formats::ShardChunk& chunk : tensor.chunks) {
      require(
          chunk.offsets.size() == tensor.shape.size() && chunk.shape.size() == tensor.shape.size(),
          "a chunk has the rank of its tensor");
    }
  }
  for (const formats::ShardItem& item : metadata.items) {
    const std::string path = "/" + item.file + "/";
    require(!path.starts_with("//") && path.find("/../") == std::string::npos &&
                path.find('\0') == std::string::npos,
            "a shard lies inside its folder");
    const uint64_t size = metadata.files.at(item.file);
    require(item.offset <= size && item.length <= size - item.offset,
            "a shard's least size holds its items");
  }
}

bool check_shard_metadata(ByteView file) {
  static const Bytes shard = short_distcp();
  static const Layout unnamed = formats::inspect(MemorySource(shard));
  Layout named = unnamed;
  try {
    const auto metadata = formats::read_shard_metadata(FencedSource(file, {0, file.size()}));
    check_shards(metadata);
    formats::name_dcp_tensors(named, "__0_0.distcp", metadata);
  } catch (const Error& error) {
    require(std::set{EBADMSG, EINVAL, ENODATA, EFBIG, ENOTSUP}.contains(error.code()),
            "the error is one that the header names");
    require(printable(error.what()) == error.what(), "an error is safe to print");
    return false;
  }
  check_places(named, shard.size());
  require(named.regions == unnamed.regions, "naming leaves regions alone");
  return true;
}

std::vector<Bytes> shard_metadata_seeds() {
  return {test::read_fixture("dcp/step-2/.metadata"),
          test::read_fixture("paddle/sharded/step-2/0.metadata")};
}

}  // namespace

std::vector<Target> format_targets() {
  return {file_target("safetensors", formats::is_safetensors, ""),
          file_target("torch_zip", formats::is_zip, "torch"),
          file_target("torch_legacy", formats::is_legacy_torch, ""),
          file_target("pickle", is_bare_pickle, ""),
          file_target("numpy", is_numpy, "np"),
          file_target("flax", formats::is_flax, ""),
          file_target("gguf", formats::is_gguf, ""),
          file_target("hdf5", formats::is_hdf5, ""),
          file_target("onnx", formats::is_onnx, ""),
          {"shard_metadata", check_shard_metadata, shard_metadata_seeds}};
}

}  // namespace ckptfs::fuzz
