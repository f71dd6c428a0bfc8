// libFuzzer's way in. It leaves options that start with two dashes to us:
//   --list          prints the targets
//   --target=NAME   picks one
//   --seeds=FOLDER  after --target, writes its seeds there first

#include <cstdlib>
#include <ctime>

#include "fuzz/target.h"
#include "support/files.h"

namespace ckptfs::fuzz {
namespace {

// CPU time, because libFuzzer's own limit is on the clock, which a busy machine runs out.
constexpr std::clock_t kMostCpuTime = 20 * CLOCKS_PER_SEC;

Target& chosen_target() {
  static Target target;
  return target;
}

void take_option(std::string_view option) {
  for (const Target& target : all_targets()) {
    if (option == "--list") fmt::print("{}\n", target.name);
    if (option == "--target=" + target.name) chosen_target() = target;
  }
  if (option.starts_with("--seeds=") && chosen_target().seeds) {
    const std::string_view folder = option.substr(option.find('=') + 1);
    size_t number = 0;
    for (const Bytes& seed : chosen_target().seeds()) {
      test::write_file(fmt::format("{}/seed-{}", folder, ++number), seed);
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  bool lists = false;
  for (const std::string_view option : std::span(*argv, *argc)) {
    take_option(option);
    lists |= option == "--list";
  }
  if (lists) std::exit(0);
  if (!chosen_target().check) {
    fmt::print(stderr, "give --target=NAME, with a name that --list prints\n");
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::clock_t start = std::clock();
  chosen_target().check({data, size});
  require(std::clock() - start <= kMostCpuTime, "an input takes bounded time");
  return 0;
}

}  // namespace ckptfs::fuzz
