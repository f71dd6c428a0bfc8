#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The numbers in a checkpoint's name, and which of them order it among the others.
namespace ckptfs::checkpoint {

// "epoch=2-step=30.ckpt" is {2, 30} in the series "epoch=/-step=/.ckpt". Names that differ only in
// their steps, scores, dates, hashes and marks such as "-last" are of one series.
struct StepName {
  std::string series;
  std::vector<uint64_t> steps;  // empty when the name holds none
  bool has_score = false;
};

// Takes only numbers that a word such as "step" or "epoch" announces, or that are the whole name.
StepName parse_step_name(std::string_view name);
bool is_step_name(std::string_view name);

// Failing those, it takes numbers that may count saves, as in "model_11.pt". It is for names that
// are known to be those of checkpoints.
StepName place_in_series(std::string_view name);

// The runs of letters in a name, in lower case, are its words.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words);

}  // namespace ckptfs::checkpoint
