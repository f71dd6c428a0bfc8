// The paths that bound memory, and damage. tests/frameworks/test_apply.py checks the numbers
// against PEFT, SciPy and PyTorch.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "formats/scipy_sparse.h"
#include "ops/updates/adapter_merge.h"
#include "ops/updates/apply.h"
#include "ops/updates/patch.h"
#include "ops/updates/sparse_edit.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

// The target's values after the edit.
Bytes result_of_edit(const ops::Edit& edit) {
  const size_t width = size_of(edit.target.tensor->dtype);
  Bytes values(edit.target.tensor->elements() * width);
  edit.target.read(0, MutableBytes(values));
  uint64_t end = 0;
  const auto write = [&](uint64_t first, ByteView part) {
    EXPECT_GE(first, end) << "an element was written twice";
    end = first + part.size() / width;
    copy_bytes(part, &values[first * width]);
  };
  edit.run({write, [] {}});
  return values;
}

TEST(Updates, UnorderedEntriesGiveOneResultWhateverTheMemory) {
  TestStore store;
  const uint64_t size = 3 * checkpoint::kChunkElements + 5;
  store.write("base", safetensors_bytes({{"w", DType::u8, {size}, Bytes(size, 1)}}));
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  std::mt19937_64 random(1);
  std::vector<uint64_t> positions(300);
  for (uint64_t& position : positions) position = size - 1 - random() % 100 * 7900;
  Bytes values(positions.size());
  Bytes sums(size, 1);
  Bytes lasts(size, 1);
  for (size_t i = 0; i < positions.size(); ++i) {
    lasts[positions[i]] = values[i] = i % 7;
    sums[positions[i]] += values[i];
  }
  const ops::SparseEntries entries{DType::u8, [&](const auto& visit) { visit(positions, values); }};
  for (const uint64_t most_held : {1, 220, 300}) {
    const auto result = [&](ops::SparseMode mode) {
      return result_of_edit(
          ops::sparse_edit(checkpoint::tensors_of(base)[0], entries, mode, most_held));
    };
    EXPECT_TRUE(same_bytes(result(ops::SparseMode::add), sums)) << most_held;
    EXPECT_TRUE(same_bytes(result(ops::SparseMode::set), lasts)) << most_held;
  }
}

TEST(Updates, FactorsAreMultipliedInBandsAndSlices) {
  constexpr uint64_t kRows = 530;
  constexpr uint64_t kColumns = 500;
  constexpr uint64_t kRank = 3;
  TestStore store;
  const NamedTensor weight = random_weights("w", DType::f32, {kRows, kColumns}, 1);
  store.write("base", safetensors_bytes({weight}));
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  for (const bool transposed : {false, true}) {
    const uint64_t inputs = transposed ? kRows : kColumns;
    const NamedTensor a = random_weights("a", DType::f32, {kRank, inputs}, 2);
    const NamedTensor b = random_weights("b", DType::f32, {kRows + kColumns - inputs, kRank}, 3);
    store.write("adapter", safetensors_bytes({a, b}));
    const auto factors = ops::tensors_in(ops::open_update_file(store.tree(), "adapter"));
    const ops::AdapterRecipe recipe{.target = checkpoint::tensors_of(base)[0],
                                    .a = factors[0],
                                    .b = factors[1],
                                    .transposed = transposed,
                                    .scale = 8};
    const Bytes merged = result_of_edit(ops::merge_edit(recipe, 2 * kRows));
    const auto at = [](const Bytes& values, uint64_t i) { return load<float>(&values[4 * i]); };
    for (uint64_t i = 0; i < kRows * kColumns; i += 97) {
      const uint64_t output = transposed ? i % kColumns : i / kColumns;
      const uint64_t input = transposed ? i / kColumns : i % kColumns;
      double expected = at(weight.values, i);
      for (uint64_t k = 0; k < kRank; ++k) {
        expected += 8.0 * at(b.values, output * kRank + k) * at(a.values, k * inputs + input);
      }
      ASSERT_FLOAT_EQ(at(merged, i), static_cast<float>(expected)) << i;
    }
  }
}

TEST(Updates, ADamagedPatchMakesNoTag) {
  TestStore store;
  std::vector<NamedTensor> tensors{random_weights("w", DType::bf16, {4000}, 1)};
  store.save("a/model.safetensors", tensors);
  nudge(tensors, 0.01, 2);
  store.save("b/model.safetensors", tensors);
  Tree& tree = store.tree();
  ops::write_patch(tree, checkpoint::open_tag(tree, "a"), checkpoint::open_tag(tree, "b"), {},
                   "patch");
  ops::apply_update(tree, "a", "patch", "good");
  EXPECT_EQ(store.read("good/model.safetensors"), store.read("b/model.safetensors"));

  Bytes patch = store.read("patch");
  patch.back() ^= 1;
  store.write("patch", patch);
  EXPECT_EQ(errno_of([&] { ops::apply_update(tree, "a", "patch", "bad"); }), EBADMSG);
  EXPECT_EQ(store->list(kRootIno).size(), 4);
}

TEST(Updates, ADamagedMatrixFailsItsChecksum) {
  Bytes file = read_fixture("scipy/stored.npz");
  const auto scan = [&] {
    const MemorySource source(file);
    formats::ScipyMatrix(source).scan([](std::span<const uint64_t>, ByteView) {});
  };
  EXPECT_EQ(errno_of(scan), 0);
  const Bytes one_and_a_half{0, 0, 0xc0, 0x3f};
  *std::search(file.begin(), file.end(), one_and_a_half.begin(), one_and_a_half.end()) = 1;
  EXPECT_EQ(errno_of(scan), EBADMSG);
}

}  // namespace
}  // namespace ckptfs::test
