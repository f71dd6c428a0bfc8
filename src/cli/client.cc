#include "cli/client.h"

#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "cli/console.h"
#include "cli/owner.h"
#include "cli/remote_options.h"

namespace ckptfs::cli {
namespace {

struct Greeted {
  Channel channel;
  std::string version;
};

std::optional<Greeted> greet_owner(const std::string& store) {
  auto channel = Channel::connect(store);
  const auto welcome = channel ? channel->receive() : std::nullopt;
  if (!channel || !welcome) return std::nullopt;
  return Greeted{std::move(*channel), std::string(text_of(welcome->body))};
}

// Passes one message on to the user, and returns the exit status once it comes.
std::optional<Exit> relay(const Message& message, Output& output) {
  WireReader wire(message.body);
  switch (message.type) {
    case Message::Type::line:
      output.line(text_of(message.body));
      return std::nullopt;
    case Message::Type::note:
      output.note(text_of(message.body));
      return std::nullopt;
    case Message::Type::progress: {
      const std::string label = wire.text();
      const uint64_t done = wire.number();
      output.progress(label, done, wire.number());
      return std::nullopt;
    }
    case Message::Type::exit:
      return static_cast<Exit>(wire.number());
    case Message::Type::failure: {
      const auto code = static_cast<int>(wire.number());
      throw Error(code, wire.text());
    }
    default:
      fail(EPROTO, "the store's owner sent a message that makes no sense here");
  }
}

Exit run_as_guest(const Greeted& owner, const Command& command, const Arguments& arguments,
                  Output& output) {
  if (owner.version != CKPTFS_VERSION) {
    fail(EPROTO, "ckptfs {} has the store open, and this is {}; run `ckptfs unmount --now` first",
         owner.version, CKPTFS_VERSION);
  }
  WireWriter request;
  request.text(command.name);
  arguments.write(request);
  owner.channel.send(Message::Type::run, request.bytes());
  while (const auto message = owner.channel.receive()) {
    if (const auto status = relay(*message, output)) return *status;
  }
  fail(ECONNRESET, "the store was closed before {} finished; run it again", command.name);
}

// Root could write to another user's store, but would leave files there that its owner cannot read.
bool may_change(const std::string& store) {
  struct stat marker {};
  if (stat((store + "/format").c_str(), &marker) == 0 && marker.st_uid != geteuid()) return false;
  return access(store.c_str(), W_OK) == 0 || errno == ENOENT;
}

// Null while another process owns the store.
std::unique_ptr<Owner> try_to_own(const std::string& store, const Command& command,
                                  const Arguments& arguments, Output& output) {
  const bool read_only = !may_change(store);
  try {
    if (command.before_opening != nullptr && !read_only) {
      command.before_opening(store, arguments, output);
    }
    auto owner = std::make_unique<Owner>(
        store,
        StoreOptions{.create = command.creates_store, .read_only = read_only, .background = false});
    if (command.creates_store) warn_of_network_disk(store, output);
    if (read_only) output.note("this user may not change the store, so it is open read-only");
    return owner;
  } catch (const Error& error) {
    if (error.code() != EBUSY) throw;
    return nullptr;
  }
}

Exit run_as_owner(Owner& owner, const Command& command, const Arguments& arguments,
                  Output& output) {
  cancel_on_signals();
  owner.admit_guests();
  try {
    const Exit status = owner.run(command, arguments, output);
    owner.see_guests_out();
    return status;
  } catch (const Error& error) {
    // One command's failure is no reason to cancel the others.
    if (error.code() != ECANCELED) owner.see_guests_out();
    throw;
  }
}

}  // namespace

std::optional<Channel> reach_owner(const std::string& store) {
  auto owner = greet_owner(store);
  if (!owner) return std::nullopt;
  return std::move(owner->channel);
}

Exit run_on_store(const std::string& store, const Command& command, const Arguments& arguments,
                  Output& output) {
  raise_open_file_limit();
  const auto deadline = std::chrono::steady_clock::now() + kOwnerPatience;
  while (std::chrono::steady_clock::now() < deadline) {
    if (const auto other = greet_owner(store)) {
      return run_as_guest(*other, command, arguments, output);
    }
    if (const auto owner = try_to_own(store, command, arguments, output)) {
      return run_as_owner(*owner, command, arguments, output);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  fail(EBUSY, "the store {0} is in use by a process that does not answer; see {0}/log", store);
}

}  // namespace ckptfs::cli
