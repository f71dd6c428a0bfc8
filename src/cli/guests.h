#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <thread>

#include "cli/channel.h"
#include "cli/command.h"

namespace ckptfs::cli {

// Runs the commands that other processes send to a store's control socket, each on its own thread.
// Not thread-safe.
class Guests {
 public:
  using Runner = std::function<Exit(const Command&, const Arguments&, Output&)>;
  enum class Running { finish, cancel };

  Guests(const std::string& store, Runner runner);
  ~Guests() { close(Running::cancel); }

  // Takes no more commands, and waits for those that have begun. Returns the connections that wait
  // for the store to be free: destroy them once it is.
  std::vector<Channel> close(Running running);

 private:
  struct Guest {
    explicit Guest(Channel connected) : channel(std::move(connected)) {}

    Channel channel;
    std::atomic<bool> watches = false;
    std::atomic<bool> served = false;
    std::jthread thread;
  };

  void admit();
  void serve(Guest& guest) const;

  const Runner runner_;
  Listener listener_;
  std::list<Guest> guests_;  // the doorman's until it is joined
  std::thread doorman_;
};

}  // namespace ckptfs::cli
