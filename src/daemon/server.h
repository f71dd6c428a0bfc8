#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <thread>

#include "daemon/channel.h"
#include "daemon/output.h"

namespace ckptfs::daemon {

// Runs the commands that other processes send to a store's control socket, each on its own thread.
// Not thread-safe.
class Server {
 public:
  // Returns an exit status or throws; the client gets either. It is called on many threads at once.
  using Handler = std::function<int(ByteView request, Output& output)>;
  enum class Running { finish, cancel };

  Server(const std::string& store, Handler handler);
  ~Server() { close(Running::cancel); }

  // Takes no more commands, and waits for those that have begun. Returns the connections that wait
  // for the store to be free: destroy them once it is.
  std::vector<Channel> close(Running running);

 private:
  struct Connection {
    explicit Connection(Channel connected) : channel(std::move(connected)) {}

    Channel channel;
    std::atomic<bool> watches = false;
    std::atomic<bool> served = false;
    std::jthread thread;
  };

  void accept_all();
  void serve(Connection& connection) const;

  const Handler handler_;
  Listener listener_;
  std::list<Connection> connections_;  // only `acceptor_` touches it until that is joined
  std::thread acceptor_;
};

}  // namespace ckptfs::daemon
