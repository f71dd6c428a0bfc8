// The public API, and how it shares stores with the program.

#include <thread>

#include "ckptfs/ckptfs.h"
#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class LibraryTest : public MountTest {
 protected:
  void save(const v1::Store& store, const std::string& tag) const {
    v1::TagWriter writer = store.create_tag(tag);
    writer.begin_file("model.safetensors");
    writer.write(model_.data(), 100);
    writer.write(model_.data() + 100, model_.size() - 100);
    writer.begin_file("logs/empty");
    writer.commit();
  }

  const NamedTensor weights_ = random_weights("w", DType::bf16, {64, 32}, 1);
  const Bytes model_ = safetensors_bytes({random_weights("b", DType::f32, {8}, 2), weights_});
};

int public_code_of(const std::function<void()>& call) {
  try {
    call();
    return 0;
  } catch (const v1::Error& error) {
    return error.code();
  }
}

TEST_F(LibraryTest, ReadsBackFilesAndTensors) {
  save(v1::Store(store_, v1::Access::write), "run/step-1");
  const v1::Store store(store_, v1::Access::read);
  ASSERT_EQ(store.tags().size(), 1U);
  EXPECT_EQ(store.tags()[0].name, "run/step-1");
  EXPECT_TRUE(store.tags()[0].complete);
  EXPECT_EQ(store.files("run/step-1"),
            (Words{"run/step-1/logs/empty", "run/step-1/model.safetensors"}));

  const v1::File file = store.open("run/step-1/model.safetensors");
  Bytes bytes(model_.size() + 9);
  bytes.resize(file.read(0, bytes.data(), bytes.size()));
  EXPECT_EQ(bytes, model_);
  EXPECT_EQ(file.read(UINT64_MAX, bytes.data(), 1), 0U);
  EXPECT_EQ(file.tensors().size(), 2U);

  for (const char* path : {"run/step-1/model.safetensors", "run/step-1/.views/model.safetensors"}) {
    const v1::Tensor tensor = store.open(path).tensor("w");
    EXPECT_EQ(tensor.dtype(), "bf16");
    EXPECT_EQ(tensor.shape(), weights_.shape);
    Bytes values(tensor.size());
    tensor.read(0, values.data(), 10);
    tensor.read(10, values.data() + 10, values.size() - 10);
    EXPECT_EQ(values, weights_.values) << path;
    EXPECT_EQ(public_code_of([&] { tensor.read(1, values.data(), 2); }), EINVAL);
    EXPECT_EQ(public_code_of([&] { tensor.read(2, values.data(), values.size()); }), EINVAL);
  }
  EXPECT_EQ(public_code_of([&] { file.tensor("none"); }), ENOENT);
  EXPECT_EQ(public_code_of([&] { store.open("run"); }), EISDIR);
  EXPECT_EQ(public_code_of([&] { store.create_tag("new"); }), EROFS);
}

TEST_F(LibraryTest, ATagAppearsWholeOrNotAtAll) {
  const v1::Store store(store_, v1::Access::write);
  {
    v1::TagWriter abandoned = store.create_tag("step-1");
    abandoned.begin_file("a");
    EXPECT_TRUE(store.tags().empty());
    EXPECT_TRUE(store.files("").empty());
  }
  for (const char* name : {"a", "a/b", "../a", "/a", ""}) {
    v1::TagWriter failed = store.create_tag("step-1");
    failed.begin_file("a");
    EXPECT_NE(public_code_of([&] { failed.begin_file(name); }), 0) << name;
    EXPECT_EQ(public_code_of([&] { failed.commit(); }), EINVAL);
  }
  EXPECT_TRUE(store.tags().empty());

  std::jthread other([&] { save(store, "step-2"); });
  save(store, "step-1");
  other.join();
  EXPECT_EQ(store.tags().size(), 2U);
  EXPECT_EQ(public_code_of([&] { store.create_tag("step-1"); }), EEXIST);
}

TEST_F(LibraryTest, TakesTurnsWithAMount) {
  EXPECT_EQ(public_code_of([&] { const v1::Store store(store_, v1::Access::read); }), ENOENT);
  save(v1::Store(store_, v1::Access::write), "step-1");
  mount();
  EXPECT_EQ(read_file(at("step-1/model.safetensors")), model_);
  EXPECT_EQ(public_code_of([&] { const v1::Store store(store_, v1::Access::read); }), EBUSY);
}

TEST_F(LibraryTest, ReadsWhatIsOnlyOnARemote) {
  save(v1::Store(temp_ / "first", v1::Access::write), "step-1");
  ASSERT_TRUE(succeeds({"push", ".", temp_ / "remote", "--store", temp_ / "first"}));
  mount({"--remote", temp_ / "remote"});
  unmount();
  const v1::Tensor tensor =
      v1::Store(store_, v1::Access::read).open("step-1/model.safetensors").tensor("w");
  Bytes values(tensor.size());
  tensor.read(0, values.data(), values.size());
  EXPECT_EQ(values, weights_.values);
}

}  // namespace
}  // namespace ckptfs::test
