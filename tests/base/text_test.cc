#include "base/text.h"

#include <gtest/gtest.h>

#include "base/bytes.h"

namespace ckptfs {
namespace {

TEST(Printable, KeepsOrdinaryText) {
  for (const char* text : {"", "step-100/model.pt", "naïve name", "模型", "🙂"}) {
    EXPECT_EQ(printable(text), text);
  }
}

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f"), R"(a\x1b[2J\x0a\x7f)");
  EXPECT_EQ(printable({"\0", 1}), R"(\x00)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");
  const Bytes right_to_left_override{0xe2, 0x80, 0xae};
  EXPECT_EQ(printable(text_of(right_to_left_override)), R"(\xe2\x80\xae)");
}

TEST(Printable, EscapesInvalidUtf8) {
  EXPECT_EQ(printable("\x80z"), R"(\x80z)");                        // no lead byte
  EXPECT_EQ(printable("\xe6\xa8"), R"(\xe6\xa8)");                  // cut short
  EXPECT_EQ(printable("\xc3z"), R"(\xc3z)");                        // no continuation
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)");                  // overlong
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // surrogate
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // past U+10FFFF
}

TEST(FormatSize, PicksTheUnit) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(kKiB), "1.0 KiB");
  EXPECT_EQ(format_size(10 * kMiB), "10.0 MiB");
  EXPECT_EQ(format_size(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16.0 EiB");
}

TEST(NaturalLess, IsAStrictOrderWithNumbersByValue) {
  const auto sorted = split(
      "2 10 epoch=2-step=900 epoch=10-step=5 step step-0 step-007 step-7 step-7a step-9 "
      "step-10 step-99999999999999999999 step-100000000000000000000 step-a",
      ' ');
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < sorted.size(); ++j) {
      EXPECT_EQ(natural_less(sorted[i], sorted[j]), i < j) << sorted[i] << " " << sorted[j];
    }
  }
}

TEST(Split, DropsEmptyParts) {
  EXPECT_EQ(split("/a//b c/", '/'), (std::vector<std::string_view>{"a", "b c"}));
  EXPECT_TRUE(split("", '/').empty());
  EXPECT_TRUE(split("//", '/').empty());
}

TEST(JoinPath, AddsASlashOnlyWhereOneIsNeeded) {
  EXPECT_EQ(join_path("a", "b"), "a/b");
  EXPECT_EQ(join_path("/", "b"), "/b");
  EXPECT_EQ(join_path("", "b"), "b");
  EXPECT_EQ(join_path("a", ""), "a");
}

}  // namespace
}  // namespace ckptfs
