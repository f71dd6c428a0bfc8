#include "install/describe.h"

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  using namespace ckptfs::install;
  const std::string_view form = argc == 2 ? argv[1] : "";
  std::string text;
  if (form == "man") text = man_page();
  if (form == "bash") text = bash_completion();
  if (form == "zsh") text = zsh_completion();
  if (form == "fish") text = fish_completion();
  if (text.empty()) {
    std::fputs("Usage: describe-commands man|bash|zsh|fish\n", stderr);
    return 2;
  }
  return std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0 ? 1 : 0;
}
