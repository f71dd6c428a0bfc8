#include "ops/tensors/tag_editor.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>

#include "support/test_store.h"

namespace ckptfs::test {
namespace {

Bytes stored_values_of(const checkpoint::TagTensor& tensor) {
  Bytes values(tensor.tensor->elements() * size_of(tensor.tensor->dtype));
  tensor.read(0, MutableBytes(values));
  return values;
}

Bytes inverted(Bytes bytes) {
  for (uint8_t& byte : bytes) byte = ~byte;
  return bytes;
}

TEST(TagEditor, StoresOnlyWhatChangesAndLeavesNoHistory) {
  TestStore store;
  std::vector<NamedTensor> tensors{random_weights("a", DType::bf16, {300'000}, 1),
                                   random_weights("b", DType::f32, {999}, 2)};
  store.save("base/model.safetensors", tensors);
  const Bytes before = store.read("base/model.safetensors");
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  ops::TagEditor editor(store.tree(), base, "new");
  tensors[0].values[555'555] ^= 1;
  for (size_t i = 0; i < 2; ++i)
    editor.write(checkpoint::tensors_of(base)[i], 0, tensors[i].values);
  const uint64_t packed = store.pack_bytes();
  EXPECT_FALSE(store->resolve("new"));

  editor.publish({.made_by = "test"}, {});
  EXPECT_EQ(store.read("new/model.safetensors"), safetensors_bytes(tensors));
  EXPECT_LT(store.pack_bytes() - packed, 4 * kKiB);
  EXPECT_EQ(store.read("base/model.safetensors"), before);
  EXPECT_TRUE(store.history("new/model.safetensors").empty());
  EXPECT_EQ(errno_of([&] { ops::TagEditor(store.tree(), base, "new"); }), EEXIST);
  EXPECT_EQ(errno_of([&] { ops::TagEditor(store.tree(), base, "base/inner"); }), EINVAL);
}

TEST(TagEditor, LeavesNothingUnlessPublished) {
  TestStore store;
  store.save("base/model.safetensors", {random_weights("a", DType::f32, {999}, 1)});
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  ops::TagEditor(store.tree(), base, "new").write(checkpoint::tensors_of(base)[0], 5, Bytes(8, 1));
  EXPECT_EQ(store->list(kRootIno).size(), 1);
  EXPECT_EQ(store->status().trash_files, 0);
}

TEST(TagEditor, NeverWritesThroughALink) {
  TestStore store;
  store.save("old/model.safetensors", {random_weights("a", DType::f32, {999}, 1)});
  const Bytes before = store.read("old/model.safetensors");
  store->make(store.make_directories("base"), "model.safetensors",
              {.mode = S_IFLNK | 0777, .target = "../old/model.safetensors"});
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  ops::TagEditor editor(store.tree(), base, "deep/new");
  editor.write(checkpoint::tensors_of(base)[0], 0, Bytes(8, 1));
  editor.publish({}, {});
  EXPECT_EQ(store.read("old/model.safetensors"), before);
  EXPECT_NE(store.read("deep/new/model.safetensors"), before);
}

TEST(TagEditor, RewritesViewsOfEveryKind) {
  for (const char* name : {"pickles/nested.pt", "pickles/legacy.pt", "pickles/arrays.npz",
                           "pickles/columns.npy", "dcp/step-2/__0_0.distcp"}) {
    TestStore store;
    store.write("base", read_fixture(name));
    const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
    ops::TagEditor editor(store.tree(), base, "new");
    const std::vector<checkpoint::TagTensor> before = checkpoint::tensors_of(base);
    for (const checkpoint::TagTensor& tensor : before) {
      if (tensor.tensor->dtype == DType::bytes) continue;
      editor.write(tensor, 0, inverted(stored_values_of(tensor)));
    }
    editor.publish({}, {});
    const checkpoint::Tag made = checkpoint::open_tag(store.tree(), "new");
    const std::vector<checkpoint::TagTensor> after = checkpoint::tensors_of(made);
    ASSERT_EQ(after.size(), before.size()) << name;
    for (size_t i = 0; i < after.size(); ++i) {
      if (after[i].tensor->dtype == DType::bytes) continue;
      EXPECT_EQ(stored_values_of(after[i]), inverted(stored_values_of(before[i])))
          << name << ' ' << after[i].name();
    }
  }
}

TEST(TagEditor, RefusesTwoValuesForOneStorage) {
  TestStore store;
  store.write("base", read_fixture("pickles/nested.pt"));
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  const std::vector<checkpoint::TagTensor> tensors = checkpoint::tensors_of(base);
  const std::vector<size_t> owners = ops::storage_owners(tensors);
  size_t view = 0;
  while (view < owners.size() && owners[view] == view) ++view;
  ASSERT_LT(view, owners.size());
  ops::TagEditor editor(store.tree(), base, "new");
  const auto fill = [&](size_t i, uint8_t byte) {
    editor.write(tensors[i], 0, Bytes(stored_values_of(tensors[i]).size(), byte));
  };
  fill(owners[view], 1);
  fill(view, 1);
  EXPECT_EQ(errno_of([&] { fill(view, 2); }), EINVAL);
}

TEST(TagEditor, RefusesQuantizedTensors) {
  TestStore store;
  store.write("base", read_fixture("gguf/every-type.gguf"));
  const checkpoint::Tag base = checkpoint::open_tag(store.tree(), "base");
  ops::TagEditor editor(store.tree(), base, "new");
  const std::vector<checkpoint::TagTensor> tensors = checkpoint::tensors_of(base);
  const auto quantized = std::ranges::find_if(tensors, [](const checkpoint::TagTensor& tensor) {
    return tensor.tensor->foreign_type == "Q4_K";
  });
  ASSERT_NE(quantized, tensors.end());
  EXPECT_EQ(errno_of([&] { editor.write(*quantized, 0, Bytes(1)); }), ENOTSUP);
}

}  // namespace
}  // namespace ckptfs::test
