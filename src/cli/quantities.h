#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/os.h"

// Numbers as people type them. Anything else throws EINVAL with examples of what works.
namespace ckptfs::cli {

uint32_t parse_count(std::string_view text);
// "all" gives UINT32_MAX.
uint32_t parse_count_or_all(std::string_view text);
// "4096", "512M", "1.5 GiB", "2gb". Every unit is a power of 1024.
uint64_t parse_size(std::string_view text);
// "0", "90s", "10 min", "1h30m", "2 days". Only 0 needs no unit.
Time parse_duration(std::string_view text);
// "3", "-0.5", "1e-3"; always finite
double parse_real(std::string_view text);
// The same, from 0 to 1, or "5%".
double parse_fraction(std::string_view text);

// "2026-03-01 14:05:09", in the local time zone
std::string format_time(Time time);
// Since 1970, for JSON.
double seconds_of(Time time);

// "1 file", "2 files"
std::string counted(uint64_t count, std::string_view noun);

// Nothing unless all of `text` is one number, with no blanks around it.
template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

}  // namespace ckptfs::cli
