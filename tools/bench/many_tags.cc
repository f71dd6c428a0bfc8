// Measures what the number of tags costs: opening the store, listing it, and choosing a base.
// Usage: many_tags NEW_STORE_FOLDER. The store is left behind, to time a real mount on.

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "formats/safetensors.h"
#include "store/core/parts.h"
#include "store/packing/base_finder.h"
#include "vfs/tree.h"

namespace ckptfs {
namespace {

constexpr size_t kTensors = 8;
constexpr uint64_t kValuesEach = 2048;

// A tiny model whose every save changes one value in a hundred.
class DriftingModel {
 public:
  DriftingModel() : values_(kTensors * kValuesEach) {
    for (float& value : values_) value = noise_(random_);
    std::vector<formats::Tensor> tensors;
    for (size_t i = 0; i < kTensors; ++i) {
      tensors.push_back(
          {.name = fmt::format("h.{}.w", i), .dtype = DType::f32, .shape = {kValuesEach}});
    }
    header_ = formats::safetensors_header(tensors);
  }

  Bytes next_save() {
    for (size_t i = 0; i < values_.size() / 100; ++i) {
      values_[random_() % values_.size()] += noise_(random_) / 100;
    }
    Bytes file = header_;
    file.resize(header_.size() + values_.size() * sizeof(float));
    std::memcpy(&file[header_.size()], values_.data(), values_.size() * sizeof(float));
    return file;
  }

 private:
  std::mt19937_64 random_;
  std::normal_distribution<float> noise_{0, 0.02F};
  std::vector<float> values_;
  Bytes header_;
};

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

void save_tag(Tree& tree, size_t number, ByteView bytes) {
  const Ino tag = tree.make(kRootIno, fmt::format("step-{}", number), {.mode = S_IFDIR | 0755}).ino;
  const Ino file = tree.make(tag, "model.safetensors", {.mode = S_IFREG | 0644}).ino;
  tree.open(file, O_WRONLY)->write(0, bytes);
}

double time_base_choice(Core& store, ByteView bytes) {
  const MemorySource file(bytes);
  const formats::Layout layout = formats::inspect(file);
  std::vector<Extent> runs;
  for (const auto& region : layout.regions)
    runs.push_back({region.offset, region.size, region.dtype});
  const BlockMap map(file.size(), runs);
  return milliseconds_of([&] {
    const std::vector<RegionKeys> keys = keys_of(layout.regions);
    const Signature signature = signature_of(file, layout.regions, keys, "model.safetensors");
    if (find_bases(store.index, store.decoder, {file, map, keys, signature}).main == 0) {
      fail(ENOENT, "no base was found");
    }
  });
}

void measure_many_tags(const std::string& path) {
  // A choice decodes a chain, whose length cycles, so it is averaged over many saves.
  constexpr size_t kTimedSaves = 60;
  const StoreOptions options{.create = true, .background = false};
  auto tree = std::make_unique<Tree>(path, options);
  DriftingModel model;
  size_t tags = 0;
  for (const size_t wanted : {100, 10'000}) {
    while (tags < wanted - kTimedSaves / 2) save_tag(*tree, tags++, model.next_save());
    double choosing = 0;
    for (size_t i = 0; i < kTimedSaves; ++i) {
      tree->sync();
      const Bytes bytes = model.next_save();
      choosing += time_base_choice(tree->store().parts().core, bytes) / kTimedSaves;
      save_tag(*tree, tags++, bytes);
    }
    tree->sync();
    tree.reset();
    const double opening = milliseconds_of([&] { tree = std::make_unique<Tree>(path, options); });
    const double listing = milliseconds_of([&] { tree->list(kRootIno); });
    fmt::print("{:6} tags: open {:.1f} ms, list {:.1f} ms, choose a base {:.2f} ms\n", wanted,
               opening, listing, choosing);
  }
}

}  // namespace
}  // namespace ckptfs

int main(int argc, char** argv) try {
  if (argc != 2) ckptfs::fail(EINVAL, "usage: many_tags NEW_STORE_FOLDER");
  ckptfs::measure_many_tags(argv[1]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
