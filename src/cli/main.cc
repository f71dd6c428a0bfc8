#include "cli/command_line.h"

int main(int argc, char** argv) {
  return ckptfs::cli::run_command_line(argc, argv);
}
