#include <gtest/gtest.h>

#include <cmath>

#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "support/files.h"

namespace ckptfs::test {
namespace {

TEST(QuantitiesTest, SizesAsPeopleTypeThem) {
  for (const char* text : {"1536M", "1536mb", "1.5G", " 1.5 GiB\r\n", "1.5Gi", "1610612736"}) {
    EXPECT_EQ(cli::parse_size(text), 1536 * kMiB) << text;
  }
  for (const char* text : {"", "M", "-1G", "1,5G", "1.2.3G", "1e3", "5 GG", "1G2", "9999999999T"}) {
    EXPECT_EQ(errno_of([&] { cli::parse_size(text); }), EINVAL) << text;
  }
}

TEST(QuantitiesTest, TimesAsPeopleTypeThem) {
  for (const char* text : {"5400s", "90m", "90 Minutes", "1h30m", "1 hr 30 min", "1.5h"}) {
    EXPECT_EQ(cli::parse_duration(text), 5400 * kSecond) << text;
  }
  EXPECT_EQ(cli::parse_duration("0"), 0);
  for (const char* text : {"", "10", "1h30", "-5m", "1:30", "2 months", "99999999w"}) {
    EXPECT_EQ(errno_of([&] { cli::parse_duration(text); }), EINVAL) << text;
  }
}

TEST(QuantitiesTest, Counts) {
  EXPECT_EQ(cli::parse_count(" 8"), 8);
  EXPECT_EQ(cli::parse_count_or_all("ALL"), UINT32_MAX);
  for (const char* text : {"", "-1", "1.5", "4294967296", "some"}) {
    EXPECT_EQ(errno_of([&] { cli::parse_count_or_all(text); }), EINVAL) << text;
  }
}

TEST(JsonTest, WritesEveryKindOfValue) {
  const auto list = cli::Json::array({UINT64_MAX, -1, 0.5, std::nan(""), true, "é"});
  EXPECT_EQ(cli::json_text(cli::Json::object({{"list", list}, {"none", {}}})),
            R"({"list": [18446744073709551615, -1, 0.5, null, true, "\u00e9"], "none": null})");
  const auto odd =
      cli::Json::object({{"z", -HUGE_VAL}, {"a\xff", ",\n"}, {"b", cli::Json::array()}});
  EXPECT_EQ(cli::json_text(odd), R"({"z": null, "a\ufffd": ",\n", "b": []})");
}

}  // namespace
}  // namespace ckptfs::test
