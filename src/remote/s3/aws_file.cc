#include "remote/s3/aws_file.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr uint64_t kLargestAwsFile = 16 * kMiB;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

std::string aws_section_name(std::string_view header) {
  std::string inside(header.substr(1, header.find(']') - 1));
  std::erase_if(inside, [](char c) { return c == '"' || c == '\''; });
  std::ranges::replace(inside, '\t', ' ');
  std::string name;
  for (const std::string_view word : split(inside, ' ')) {
    name += fmt::format("{}{}", name.empty() ? "" : " ", word);
  }
  return name;
}

bool is_aws_key(std::string_view key) {
  return !key.empty() && std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; });
}

AwsSections parse_aws_file(std::string_view text, const std::string& path) {
  AwsSections sections;
  AwsSection* section = &sections[""];
  std::string parent;  // a key without a value, under which deeper lines are nested
  size_t parent_indent = 0;
  for (const std::string_view whole : split(text, '\n')) {
    const std::string_view line = trimmed(whole);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[') {
      section = &sections[aws_section_name(line)];
      parent.clear();
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    const std::string key = lower_case(trimmed(line.substr(0, equals)));
    if (equals == std::string_view::npos || !is_aws_key(key)) {
      if (!section->problem.empty()) continue;
      // The line itself may hold a secret.
      section->problem = fmt::format("line {} of {} is not KEY = VALUE; correct it",
                                     1 + std::count(text.data(), line.data(), '\n'), path);
      continue;
    }
    const std::string_view value = trimmed(line.substr(equals + 1));
    const size_t indent = line.data() - whole.data();
    if (!parent.empty() && indent > parent_indent) {
      section->values[fmt::format("{}.{}", parent, key)] = value;
    } else {
      section->values[key] = value;
      parent = value.empty() ? key : "";
      parent_indent = indent;
    }
  }
  return sections;
}

}  // namespace

AwsSections read_aws_file(const std::string& path) {
  // /dev/null is the usual way to switch a file off.
  std::error_code missing;
  if (!std::filesystem::is_regular_file(path, missing)) return {};
  std::string text = read_small_file(path);
  if (text.find('\0') != std::string::npos) fail(EINVAL, "{} is not UTF-8; save it as that", path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return parse_aws_file(text, path);
}

std::string read_small_file(const std::string& path) {
  const auto file = Os::real().open(path, Os::Open::read);
  if (file->size() > kLargestAwsFile) fail(EFBIG, "{} is too large to hold AWS settings", path);
  Bytes bytes(file->size());
  file->read(0, bytes);
  return std::string(text_of(bytes));
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace ckptfs::remote::s3
