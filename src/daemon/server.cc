#include "daemon/server.h"

#include "base/error.h"
#include "base/log.h"
#include "base/wire.h"

namespace ckptfs::daemon {
namespace {

using Type = Message::Type;

// Keeps a progress message within what Channel::is_congested() vouches for.
constexpr size_t kLongestProgressLabel = 256;

class ClientOutput final : public Output {
 public:
  explicit ClientOutput(const Channel& channel) : channel_(channel) {}

  void line(std::string_view text) override { send(Type::line, bytes_of(text)); }
  void note(std::string_view text) override { send(Type::note, bytes_of(text)); }

  // A client that is stopped or slow misses reports. A send is how its death is noticed.
  void progress(std::string_view label, uint64_t done_bytes, uint64_t total_bytes) override {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_progress_) return;
    next_progress_ = now + std::chrono::milliseconds(20);
    if (channel_.is_congested()) return;
    WireWriter wire;
    wire.text(label.substr(0, kLongestProgressLabel));
    wire.number(done_bytes);
    wire.number(total_bytes);
    send(Type::progress, wire.bytes());
  }

 private:
  void send(Type type, ByteView body) const {
    if (!channel_.send(type, body)) fail(ECANCELED, "the command was cancelled");
  }

  const Channel& channel_;
  std::chrono::steady_clock::time_point next_progress_;
};

void send_failure(const Channel& channel, const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  WireWriter wire;
  wire.number(error != nullptr ? error->code() : EIO);
  wire.text(failure.what());
  channel.send(Type::failure, wire.bytes());
}

void run_request(const Server::Handler& handler, const Channel& channel, ByteView request) {
  ClientOutput output(channel);
  WireWriter status;
  status.number(handler(request, output));
  channel.send(Type::exit, status.bytes());
}

}  // namespace

Server::Server(const std::string& store, Handler handler)
    : handler_(std::move(handler)), listener_(store), acceptor_([this] { accept_all(); }) {}

std::vector<Channel> Server::close(Running running) {
  listener_.stop();
  if (acceptor_.joinable()) acceptor_.join();
  for (const Connection& connection : connections_) {
    if (connection.watches) {
      connection.channel.send(Type::closing);
    } else if (running == Running::cancel) {
      connection.channel.hang_up();
    }
  }
  std::vector<Channel> watchers;
  for (Connection& connection : connections_) {
    if (connection.thread.joinable()) connection.thread.join();
    if (connection.watches) watchers.push_back(std::move(connection.channel));
  }
  connections_.clear();
  return watchers;
}

void Server::accept_all() {
  while (auto channel = listener_.accept()) {
    // A watcher sends nothing more, so anything to read is the end of its stream.
    connections_.remove_if([](const Connection& connection) {
      return connection.served && (!connection.watches || connection.channel.wait({}));
    });
    Connection& connection = connections_.emplace_back(std::move(*channel));
    try {
      connection.thread = std::jthread([this, &connection] { serve(connection); });
    } catch (const std::system_error& error) {
      log_error(fmt::format("cannot serve a command: {}", error.what()));
      connections_.pop_back();
    }
  }
}

void Server::serve(Connection& connection) const {
  try {
    connection.channel.send(Type::welcome, bytes_of(CKPTFS_VERSION));
    const auto request = connection.channel.receive();
    if (request && request->type == Type::run)
      run_request(handler_, connection.channel, request->body);
    if (request && request->type == Type::watch) {
      connection.watches = true;
      connection.channel.send(Type::watch);
    }
  } catch (const std::exception& failure) {
    send_failure(connection.channel, failure);
  }
  connection.served = true;
}

}  // namespace ckptfs::daemon
