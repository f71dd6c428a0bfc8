#pragma once

#include <optional>
#include <string>

#include "daemon/channel.h"
#include "daemon/output.h"

namespace ckptfs::daemon {

// A connection to the process that owns a store, good for one run() or one watch(). Calls wait for
// as long as that process is stopped; a Probe finds that out. Not thread-safe.
class Client {
 public:
  // Nothing if no process listens in the store.
  static std::optional<Client> connect(const std::string& store);

  // Has the owner's handler run `request`, and passes on what it prints or throws. Returns its exit
  // status, or nothing if the store was closed first.
  std::optional<int> run(ByteView request, Output& output) const;

  // Asks to be told when the owner closes the store. False if it has gone already.
  bool watch() const;
  // After watch(): waits until the store is free. False if closing does not begin in time.
  bool wait_until_free(std::chrono::milliseconds patience) const;

 private:
  Client(Channel channel, std::string_view version)
      : channel_(std::move(channel)), version_(version) {}

  Channel channel_;
  std::string version_;
};

}  // namespace ckptfs::daemon
