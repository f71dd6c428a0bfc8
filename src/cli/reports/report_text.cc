#include "cli/reports/report_text.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "cli/reports/json.h"

namespace ckptfs::cli {
namespace {

constexpr size_t kTableGap = 2;
// One overlong name must not push every other row off the screen.
constexpr size_t kWidestTableColumn = 88;

size_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

TextTable::TextTable(std::string_view alignment, std::vector<std::string> headings)
    : alignment_(alignment), rows_{std::move(headings)}, widths_(alignment.size()) {}

void TextTable::add(std::vector<std::string> cells) {
  cells.resize(widths_.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i] = printable(cells[i]);
    widths_[i] = std::max(widths_[i], std::min(kWidestTableColumn, characters_in(cells[i])));
  }
  rows_.push_back(std::move(cells));
}

void TextTable::print(Output& output) const {
  for (const std::vector<std::string>& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths_[i] == 0) continue;
      const size_t width = std::max(widths_[i], rows_[0][i].size());
      const std::string padding(width - std::min(width, characters_in(row[i])), ' ');
      line += alignment_[i] == '<' ? row[i] + padding : padding + row[i];
      line.append(kTableGap, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    output.line(line);
  }
}

std::string type_text(const formats::Tensor& tensor) {
  return tensor.foreign_type.empty() ? std::string(name_of(tensor.dtype)) : tensor.foreign_type;
}

std::string form_text(const std::optional<formats::Tensor>& tensor) {
  return tensor ? type_text(*tensor) + ' ' + checkpoint::bracketed(tensor->shape) : "-";
}

Json form_json(const std::optional<formats::Tensor>& tensor) {
  return tensor ? Json::object({{"dtype", type_text(*tensor)}, {"shape", tensor->shape}}) : Json();
}

std::string percent_text(double share) {
  if (share <= 0) return "0%";
  if (share >= 1) return "100%";
  if (share < 0.0001) return "<0.01%";
  if (share < 0.01) return fmt::format("{:.2f}%", share * 100);
  return fmt::format("{:.1f}%", std::min(share * 100, 99.9));
}

std::string non_finite_text(uint64_t nan, uint64_t inf) {
  if (inf == 0) return fmt::format("{} NaN", nan);
  return nan == 0 ? fmt::format("{} Inf", inf) : fmt::format("{} NaN, {} Inf", nan, inf);
}

void note_unread_tensors(const checkpoint::Tag& tag, const Arguments& arguments, Output& output) {
  for (const checkpoint::TagFile& file : tag.files) {
    if (file.layout->problem.empty()) continue;
    const std::string path = S_ISDIR(tag.inode.mode) ? join_path(tag.path, file.path) : tag.path;
    output.note(fmt::format("tensors of {} may be left out: {}", arguments.shown(path),
                            file.layout->problem));
  }
}

}  // namespace ckptfs::cli
