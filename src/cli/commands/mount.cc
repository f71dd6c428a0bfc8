#include "cli/mounting.h"

namespace ckptfs::cli {
namespace {

Exit run_mount(const Arguments& arguments, Output& output) {
  daemon::Background background(daemon::Background::Life::own);
  return mount_store(arguments, background, output);
}

}  // namespace

Command mount_command() {
  return {.name = "mount",
          .summary = "Show a store as a folder that checkpoints can be saved to",
          .details =
              "Creates either folder if it is missing, and returns once the mount is serving. The\n"
              "store remembers --keep, --trash and --keep-weights. Later errors go to STORE/log.\n"
              "With --adopt, an original is removed once its copy is durable and reads back equal.",
          .examples = {"ckptfs mount store ckpt", "ckptfs mount store outputs --adopt",
                       "ckptfs mount store ckpt --cache 2G --trash 1h",
                       "ckptfs mount store ckpt --remote s3://bucket/project --push"},
          .parameters = mount_parameters(),
          .run_here = run_mount};
}

}  // namespace ckptfs::cli
