#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace ckptfs {

// Safe to print on a terminal: control characters and invalid UTF-8 become \xNN.
std::string printable(std::string_view text);

// "1.5 GiB"
std::string format_size(uint64_t bytes);

// Orders runs of digits by value, so that step-9 comes before step-10.
bool natural_less(std::string_view a, std::string_view b);

// Changes ASCII letters only.
std::string lower_case(std::string_view text);

// The names of all ranks, or all shards, give the same.
std::string without_digits(std::string_view text);

// True for the empty text too.
bool is_all_digits(std::string_view text);

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);

// The non-empty parts between separators. They point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

// Joins with '/', unless either side is empty.
std::string join_path(std::string_view directory, std::string_view name);
// What comes before and after the last '/'. Without one, the parent is "". They point into `path`.
std::string_view parent_path(std::string_view path);
std::string_view base_name(std::string_view path);

}  // namespace ckptfs
