#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "trainer/checkpoint.h"

namespace ckptfs::trainer {
namespace {

constexpr std::string_view kUsage = R"(Usage: demo-trainer --out FOLDER [OPTION...]

Trains logistic regression on generated data with sparsified SGD, and saves safetensors
checkpoints as FOLDER/step-N. The same options always give the same bytes.

  --steps N            stop after step N ({})
  --save-every N       save the model every N steps ({})
  --optimizer-every N  save the optimizer too, which --resume needs ({})
  --resume CHECKPOINT  go on from this folder
  --method NAME        top-k (the default), random-k, random-block or dense
  --k N                coordinates applied in each step ({})
  --no-memory          drop the other coordinates instead of carrying them forward
  --features N ({}), --examples N ({}), --batch N ({}), --seed N ({})
)";

struct Run {
  Settings settings;
  std::string out;
  std::string resume;
  uint32_t steps = 400;
  uint32_t save_every = 20;
  uint32_t optimizer_every = 200;
};

void print_usage() {
  const Run run;
  const Settings& settings = run.settings;
  fmt::print(kUsage, run.steps, run.save_every, run.optimizer_every, settings.k, settings.features,
             settings.examples, settings.batch, settings.seed);
}

uint32_t parse_number(std::string_view flag, std::string_view text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    fail(EINVAL, "{} takes a whole number from 0 to {}, not '{}'", flag, UINT32_MAX,
         printable(text));
  }
  return number;
}

Method parse_method(std::string_view name) {
  const auto found = std::ranges::find(kMethodNames, name);
  if (found == kMethodNames.end()) fail(EINVAL, "unknown method '{}'", printable(name));
  return static_cast<Method>(found - kMethodNames.begin());
}

Run parse_run(std::span<const std::string_view> words) {
  Run run;
  Settings& settings = run.settings;
  const std::map<std::string_view, uint32_t*> numbers{{"--steps", &run.steps},
                                                      {"--save-every", &run.save_every},
                                                      {"--optimizer-every", &run.optimizer_every},
                                                      {"--k", &settings.k},
                                                      {"--features", &settings.features},
                                                      {"--examples", &settings.examples},
                                                      {"--batch", &settings.batch},
                                                      {"--seed", &settings.seed}};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view flag = words[i];
    const auto value = [&] {
      if (++i == words.size()) fail(EINVAL, "{} needs a value", flag);
      return words[i];
    };
    if (numbers.contains(flag)) {
      *numbers.at(flag) = parse_number(flag, value());
    } else if (flag == "--out") {
      run.out = value();
    } else if (flag == "--resume") {
      run.resume = value();
    } else if (flag == "--method") {
      settings.method = parse_method(value());
    } else if (flag == "--no-memory") {
      settings.memory = false;
    } else {
      fail(EINVAL, "unknown option '{}'", printable(flag));
    }
  }
  if (run.out.empty()) fail(EINVAL, "--out is required");
  if (run.save_every == 0 || run.optimizer_every == 0)
    fail(EINVAL, "saves must be at least one step apart");
  return run;
}

void train(const Run& run) {
  const SparsifiedSgd sgd(run.settings);
  State state = run.resume.empty() ? sgd.first_state() : load_checkpoint(run.resume, run.settings);
  fmt::print("step {:>4}  loss {:.4f}\n", state.step, sgd.loss(state));
  while (state.step < run.steps) {
    sgd.advance(state);
    const bool with_optimizer = state.step % run.optimizer_every == 0 || state.step == run.steps;
    if (!with_optimizer && state.step % run.save_every != 0) continue;
    const std::string folder = join_path(run.out, fmt::format("step-{}", state.step));
    save_model(folder, state);
    if (with_optimizer) save_optimizer(folder, run.settings, state);
    fmt::print("step {:>4}  loss {:.4f}  saved {}{}\n", state.step, sgd.loss(state), folder,
               with_optimizer ? " with the optimizer" : "");
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace ckptfs::trainer

int main(int argc, char** argv) {
  using namespace ckptfs::trainer;
  bool parsed = false;
  try {
    const std::vector<std::string_view> words(argv + 1, argv + argc);
    if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
      print_usage();
      return 0;
    }
    const Run run = parse_run(words);
    parsed = true;
    train(run);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "demo-trainer: %s%s\n", error.what(), parsed ? "" : "; see --help");
    return parsed ? 1 : 2;
  }
}
