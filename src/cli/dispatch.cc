#include "cli/dispatch.h"

#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "cli/console.h"
#include "cli/remote_options.h"
#include "cli/watchdog.h"
#include "daemon/client.h"
#include "daemon/probe.h"

namespace ckptfs::cli {
namespace {

Bytes encode_request(const Command& command, const Arguments& arguments) {
  WireWriter wire;
  wire.text(command.name);
  arguments.write(wire);
  return wire.take();
}

// Root could write to another user's store, but would leave files there that its owner cannot read.
bool may_change(const std::string& store) {
  struct stat marker{};
  if (stat((store + "/format").c_str(), &marker) == 0 && marker.st_uid != geteuid()) return false;
  return access(store.c_str(), W_OK) == 0 || errno == ENOENT;
}

// Null while another process owns the store.
std::unique_ptr<daemon::Owner> try_to_own(const std::string& store, const Command& command,
                                          const Arguments& arguments, Output& output) {
  const bool is_barred = !may_change(store);
  const bool read_only =
      is_barred || (command.only_reads && !arguments.has("--repair") && Store::is_outdated(store));
  try {
    if (command.before_opening != nullptr && !read_only) {
      command.before_opening(store, arguments, output);
    }
    auto owner = std::make_unique<daemon::Owner>(
        store,
        StoreOptions{.create = command.creates_store, .read_only = read_only, .background = false});
    if (command.creates_store) warn_of_network_disk(store, output);
    if (is_barred) output.note("this user may not change the store, so it is open read-only");
    return owner;
  } catch (const Error& error) {
    if (error.code() != EBUSY) throw;
    return nullptr;
  }
}

int run_as_owner(daemon::Owner& owner, ByteView request, Output& output) {
  cancel_on_signals();
  owner.serve(handle_request);
  try {
    const int status = handle_request(owner, request, output);
    owner.drain();
    return status;
  } catch (const Error& error) {
    // One command's failure is no reason to cancel the others.
    if (error.code() != ECANCELED) owner.drain();
    throw;
  }
}

}  // namespace

Exit run_on_store(const std::string& store, const Command& command, const Arguments& arguments,
                  Output& output) {
  const Bytes request = encode_request(command, arguments);
  std::optional<Watchdog> watchdog(std::in_place, Watchdog::Of::store, store);
  const auto deadline = std::chrono::steady_clock::now() + kOwnerPatience;
  do {
    if (const auto client = daemon::Client::connect(store)) {
      if (const auto status = client->run(request, output)) return static_cast<Exit>(*status);
      fail(ECONNRESET, "the store was closed before {} finished; run it again", command.name);
    }
    if (const auto owner = try_to_own(store, command, arguments, output)) {
      watchdog.reset();
      return static_cast<Exit>(run_as_owner(*owner, request, output));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } while (std::chrono::steady_clock::now() < deadline);
  const auto holder = daemon::lock_holder(store);
  fail(EBUSY, "the store {0} is in use by {1} that does not answer; see {0}/log", store,
       holder ? fmt::format("a process ({})", *holder) : "a process");
}

void pack_and_push(const std::string& store, Output& output) {
  run_on_store(store, command_named("sync"), {.values = {{kUploadsIfAny, {}}}}, output);
}

Exit run_in(daemon::Owner& owner, const Command& command, const Arguments& arguments,
            Output& output) {
  const auto is_through_history = [](const auto& given) {
    return std::ranges::any_of(
        given.second, [](const std::string& path) { return path.find(kHistoryName) != path.npos; });
  };
  return static_cast<Exit>(owner.run([&](Tree& tree) {
    if (command.needs_kept_weights || std::ranges::any_of(arguments.values, is_through_history)) {
      owner.keeper().catch_up(output.progress_as("Keeping weights"));
    }
    return static_cast<int>(command.run_on_owner != nullptr
                                ? command.run_on_owner(owner, tree, arguments, output)
                                : command.run_on_tree(tree, arguments, output));
  }));
}

int handle_request(daemon::Owner& owner, ByteView request, Output& output) {
  WireReader wire(request);
  const Command& command = command_named(wire.text());
  if (!command.runs_on_store()) fail(EINVAL, "{} does not run on a store", command.name);
  return static_cast<int>(run_in(owner, command, Arguments::read(wire), output));
}

}  // namespace ckptfs::cli
