#pragma once

#include <optional>

#include "checkpoint/tag.h"
#include "cli/command.h"

// Pieces that the reports on tags share.
namespace ckptfs::cli {

// Lines up cells in columns. A column with nothing in it below its heading is left out.
class TextTable {
 public:
  // `alignment` has a '<' or a '>' for each column.
  TextTable(std::string_view alignment, std::vector<std::string> headings);

  // Missing cells are empty.
  void add(std::vector<std::string> cells);
  void print(Output& output) const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<size_t> widths_;  // without the headings
};

// "bf16", or the format's own name for a type that ckptfs does not know.
std::string type_text(const formats::Tensor& tensor);
// The type and the shape: "bf16 [384, 1536]", or as JSON. Without a tensor, "-" or null.
std::string form_text(const std::optional<formats::Tensor>& tensor);
Json form_json(const std::optional<formats::Tensor>& tensor);
// "12.5%". Only none is "0%", and only all is "100%".
std::string percent_text(double share);
// "3 NaN, 1 Inf"
std::string non_finite_text(uint64_t nan, uint64_t inf);

// Warns of each file whose tensors could not all be found, as in one that was cut short.
void note_unread_tensors(const checkpoint::Tag& tag, const Arguments& arguments, Output& output);

}  // namespace ckptfs::cli
