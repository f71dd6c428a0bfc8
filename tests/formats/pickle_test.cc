#include <gtest/gtest.h>

#include "formats/layout.h"
#include "formats/pickle/load.h"
#include "formats/pickle/walk.h"
#include "support/files.h"

namespace ckptfs::formats::pickle {
namespace {

using namespace std::string_literals;

Document load_text(std::string_view text) {
  return load(MemorySource(bytes_of(text)));
}

int error_from(std::string_view text) {
  return test::errno_of([&] { load_text(text); });
}

std::string repeated(std::string_view text, size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

// The opcodes for a NumPy array of two values of type `code`, each of two bytes.
std::string array_opcodes(std::string_view code = "i2") {
  return fmt::format(
      "cnumpy._core.numeric\n_frombuffer\n(C\4wxyzcnumpy\ndtype\n(V{}\ntR(K\2tVC\ntR", code);
}

Layout inspect_opcodes(const std::string& opcodes) {
  return inspect(MemorySource(bytes_of("\x80\5" + opcodes + '.')));
}

TEST(Pickle, GivesTheSameValuesInEveryProtocol) {
  for (int protocol = 0; protocol <= 5; ++protocol) {
    SCOPED_TRACE(protocol);
    const Bytes file = test::read_fixture(fmt::format("pickles/plain-{}.pkl", protocol));
    const Document document = load(MemorySource(file));
    const Value& root = document.root();
    EXPECT_EQ(document.end(), file.size());
    const std::vector<int64_t> numbers{0, 255, 256, -1, int64_t{1} << 31, INT64_MIN};
    for (size_t i = 0; i < numbers.size(); ++i)
      EXPECT_EQ(root.find("numbers").item(i).integer(), numbers[i]);
    EXPECT_EQ(root.find("numbers").item(6).kind(), Kind::opaque);
    EXPECT_EQ(root.find("numbers").item(7).kind(), Kind::boolean);
    EXPECT_EQ(root.find("text").text(), "é\n\\€😀");
    EXPECT_EQ(&root.find("shared").item(0), &root.find("shared").item(1));
    EXPECT_EQ(root.find("shared").item(0).item(0).real(), 1.5);
    EXPECT_EQ(root.find("set").item(0).integer(), 3);
    EXPECT_EQ(root.find("ordered").find("k").integer(), 4);
    EXPECT_EQ(root.find("object").name(), "argparse.Namespace");
    EXPECT_EQ(root.find("object").field("size").counts(2), (std::vector<uint64_t>{2, 3}));
    EXPECT_TRUE(root.find("missing").field("x").item(3).is_none());
  }
}

TEST(Pickle, ReadsWhatPython2Wrote) {
  const Document document =
      load_text("ccollections\nOrderedDict\n(((S'a\\n\\x41'\n(imod\nOld\n(dU\1kL7L\nsblltR.");
  const Value& instance = document.root().find("a\nA");
  EXPECT_EQ(instance.name(), "mod.Old");
  EXPECT_EQ(instance.field("k").integer(), 7);
}

TEST(Pickle, KeepsACallAsData) {
  const Document document = load_text("cbuiltins\nprint\n(Vhello\ntR.");
  EXPECT_EQ(document.root().name(), "builtins.print");
  EXPECT_EQ(document.root().arguments().item(0).text(), "hello");
}

TEST(Pickle, SkipsPayloads) {
  struct Terabyte final : ByteSource {
    uint64_t size() const override { return (uint64_t{1} << 40) + 10; }
    void read(uint64_t offset, MutableBytes out) const override {
      bytes_read += out.size();
      std::ranges::fill(out, '.');
      if (offset == 0) std::ranges::copy("\x96\0\0\0\0\0\1\0\0"s, out.begin());
    }
    mutable uint64_t bytes_read = 0;
  } file;
  const Payload payload = load(file).root().payload().value_or(Payload());
  EXPECT_EQ(payload.offset, 9U);
  EXPECT_EQ(payload.size, uint64_t{1} << 40);
  EXPECT_LT(file.bytes_read, 64 * kKiB);
}

TEST(Pickle, RefusesNonsense) {
  for (const char* text : {".", "\xff", "t.", "h\5.", "NNa.", "NNb.", "NNR.", "}(Nu.", "N(\x85.",
                           "(o.", "Ix\n.", "Sa\n.", "V\\u1\n.", "NN\x93."}) {
    EXPECT_EQ(error_from(text), EBADMSG) << text;
  }
  EXPECT_EQ(error_from("\x80\6N."), ENOTSUP);
  EXPECT_EQ(error_from("\x8e\xff\xff\xff\xff\xff\xff\xff\xff."), ENODATA);
}

TEST(Pickle, StopsAtItsLimits) {
  EXPECT_EQ(error_from("Nr\xff\xff\xff\x7f."), EFBIG);
  EXPECT_EQ(error_from(repeated("(", kMaxOpenMarks + 1)), EFBIG);
  EXPECT_EQ(error_from(repeated("]", kMaxMemory / sizeof(Value))), EFBIG);
  // A short call that copies a long shared tuple's worth of work each time.
  EXPECT_EQ(error_from("(" + repeated("N", 100'000) + "tq\1" + repeated("Nh\1R0", 1000) + '.'),
            EFBIG);
}

TEST(Pickle, BearsDeepNesting) {
  const Layout within = inspect_opcodes(array_opcodes() + repeated("\x85", kMaxDepth - 1));
  ASSERT_EQ(within.tensors.size(), 1U);
  EXPECT_EQ(within.tensors[0].path.size(), kMaxDepth - 1);
  const Layout beyond = inspect_opcodes(array_opcodes() + repeated("\x85", 100'000));
  EXPECT_NE(beyond.problem.find("deeper than the limit"), std::string::npos);
  EXPECT_FALSE(beyond.truncated);
}

TEST(Pickle, BearsExponentialSharing) {
  const std::string doublings = repeated("2\x86", 200);
  EXPECT_EQ(inspect_opcodes("]" + doublings).problem, "");
  const Layout layout = inspect_opcodes(array_opcodes() + doublings);
  EXPECT_EQ(layout.tensors.size(), 2U * kMaxVisits);
  EXPECT_EQ(layout.regions.size(), 1U);
  EXPECT_NE(layout.problem.find("names"), std::string::npos);
}

TEST(Pickle, KeepsAddressesOutOfRegionNames) {
  const Layout layout = inspect_opcodes("}L140000000000000L\n" + array_opcodes() + 's');
  ASSERT_EQ(layout.regions.size(), 1U);
  EXPECT_EQ(layout.tensors[0].name, "140000000000000");
  EXPECT_EQ(layout.regions[0].name, "0");
}

TEST(Pickle, TakesUint16ForBf16OnlyFromPaddle) {
  EXPECT_EQ(inspect_opcodes(array_opcodes("u2")).tensors.at(0).dtype, DType::u16);
  const std::string array = array_opcodes("u2");
  for (const std::string& wrapped :
       {"cbuiltins\ntuple\n((Vname\n" + array + "ttR",
        "cbuiltins\neval\n(Vdata\n(Vdata\n" + array + "dtR",
        "cpaddle.framework.io_utils\n_reconstruct_dense_tensor_data\n(" + array + "tR"}) {
    const Layout layout = inspect_opcodes("}Vw\n" + wrapped + 's');
    EXPECT_EQ(layout.format, "paddle");
    EXPECT_EQ(layout.tensors.at(0).name, "w");
    EXPECT_EQ(layout.tensors.at(0).dtype, DType::bf16);
  }
}

TEST(Pickle, ExplainsLargeDataThatIsNoTensor) {
  const Layout layout = inspect_opcodes("B\0\0\x20\0"s + std::string(2 * kMiB, 'x'));
  EXPECT_NE(layout.problem.find("not raw tensor data"), std::string::npos);
}

}  // namespace
}  // namespace ckptfs::formats::pickle
