#pragma once

#include <string>

// The command table in other forms, made at build time so that none can differ from --help.
namespace ckptfs::install {

std::string man_page();
std::string bash_completion();
std::string zsh_completion();
std::string fish_completion();

}  // namespace ckptfs::install
