#include "cli/remote_store.h"

#include <filesystem>

#include "cli/console.h"
#include "cli/dispatch.h"
#include "cli/locate.h"
#include "ops/host/host_draft.h"

namespace ckptfs::cli {

Exit run_on_remote(const Command& command, Arguments& arguments, Output& output) {
  cancel_on_signals();
  const ops::HostDraft scratch(std::filesystem::temp_directory_path());
  const std::string store = locate_store(command, scratch.path() / "store", arguments, output);
  daemon::Owner owner(store, {.create = true, .background = false});
  if (command.run_on_owner == nullptr) show_remote(owner, arguments);
  return run_in(owner, command, arguments, output);
}

void show_remote(daemon::Owner& owner, const Arguments& arguments) {
  // The temporary folder may be small, or in memory.
  constexpr uint64_t kDiskForFetches = 256 * kMiB;
  owner.mirror(arguments.value(kRemoteAloneOption.name), false, kDiskForFetches);
}

}  // namespace ckptfs::cli
