#include "base/wire.h"

#include <gtest/gtest.h>

#include "support/files.h"

namespace ckptfs {
namespace {

Bytes sample_record() {
  WireWriter writer;
  writer.number(300);
  writer.signed_number(-2);
  writer.word(0x0807060504030201);
  writer.text({"a\0b", 3});
  return writer.take();
}

void read_sample_record(ByteView record) {
  WireReader reader(record);
  EXPECT_EQ(reader.number(), 300U);
  EXPECT_EQ(reader.signed_number(), -2);
  EXPECT_EQ(reader.word(), 0x0807060504030201U);
  EXPECT_EQ(reader.text(), std::string("a\0b", 3));
  EXPECT_TRUE(reader.done());
}

TEST(Wire, KeepsItsStoredLayout) {
  const Bytes stored{0xac, 0x02, 3, 1, 2, 3, 4, 5, 6, 7, 8, 3, 'a', 0, 'b'};
  EXPECT_EQ(sample_record(), stored);
  read_sample_record(stored);
}

TEST(Wire, NumbersRoundTripAroundEveryPowerOfTwo) {
  for (int bit = 0; bit < 64; ++bit) {
    const uint64_t power = uint64_t{1} << bit;
    for (const uint64_t value : {power - 1, power, power + 1, 0 - power}) {
      WireWriter writer;
      writer.number(value);
      writer.signed_number(static_cast<int64_t>(value));
      WireReader reader(writer.bytes());
      EXPECT_EQ(reader.number(), value);
      EXPECT_EQ(reader.signed_number(), static_cast<int64_t>(value));
      EXPECT_TRUE(reader.done());
    }
  }
}

TEST(Wire, EveryTruncationIsDamage) {
  const Bytes record = sample_record();
  for (size_t size = 0; size < record.size(); ++size) {
    EXPECT_EQ(test::errno_of([&] { read_sample_record(ByteView(record).first(size)); }), EBADMSG);
  }
}

TEST(Wire, AnEndlessNumberIsDamage) {
  const Bytes endless(20, 0x80);
  EXPECT_EQ(test::errno_of([&] { WireReader(endless).number(); }), EBADMSG);
}

TEST(Wire, ACountMustFitItsRecord) {
  const Bytes fits{2, 0, 0};
  const Bytes too_many{3, 0, 0};
  EXPECT_EQ(WireReader(fits).count(), 2U);
  EXPECT_EQ(test::errno_of([&] { WireReader(too_many).count(); }), EBADMSG);
}

TEST(Metadata, RoundTrips) {
  for (const Bytes& plain :
       {Bytes{}, Bytes(10'000, 7), Bytes(5 * kMiB, 7), test::random_bytes(10'000, 1)}) {
    EXPECT_EQ(decompress_metadata(compress_metadata(plain), plain.size()), plain);
  }
  EXPECT_LT(compress_metadata(Bytes(10'000, 7)).size(), 100U);
}

TEST(Metadata, RefusesOversizedCutAndForeignFrames) {
  const Bytes plain = test::random_bytes(100, 2);
  const Bytes frame = compress_metadata(plain);
  EXPECT_EQ(test::errno_of([&] { decompress_metadata(frame, 99); }), EBADMSG);
  EXPECT_EQ(test::errno_of([&] { decompress_metadata(plain, kMiB); }), EBADMSG);
  for (size_t size = 0; size < frame.size(); ++size) {
    const ByteView cut = ByteView(frame).first(size);
    EXPECT_EQ(test::errno_of([&] { decompress_metadata(cut, kMiB); }), EBADMSG) << size;
  }
}

}  // namespace
}  // namespace ckptfs
