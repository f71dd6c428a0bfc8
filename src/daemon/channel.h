#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/os.h"

// The control socket, STORE/control.sock, through which commands reach the process that owns a
// store.
namespace ckptfs::daemon {

struct Message {
  enum class Type : uint8_t {
    // From the owner, once it is sure to answer: its version.
    welcome,
    // From the client, one of:
    run,    // a request, which only the owner's handler understands
    watch,  // is echoed; later comes `closing`, and the stream ends once the store is free
    // From the owner:
    line,
    note,
    progress,  // label, done, total
    exit,      // the status
    failure,   // errno, text
    closing,
  };

  Type type;
  Bytes body;
};

// One connection. One thread may send while another calls hang_up().
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // Nothing if no process listens in the store.
  static std::optional<Channel> connect(const std::string& store);

  // As connect(), but it never waits or throws, and can only receive.
  static std::optional<Channel> probe(const std::string& store);

  // False, or nothing, once the other side has gone.
  bool send(Message::Type type, ByteView body = {}) const;
  std::optional<Message> receive() const;

  // Whether a message or the end of the stream arrives in time.
  bool wait(std::chrono::milliseconds patience) const;
  // Whether a send of up to 1 KiB might have to wait for the other side to read.
  bool is_congested() const;
  void hang_up() const;
  // 0 if the other side is in another PID namespace.
  pid_t peer_pid() const;
  // Whether the other side runs as this user or as root.
  bool peer_is_trusted() const;

 private:
  Descriptor socket_;
};

// The socket's file exists as long as this object. Only the store's owner may make one.
class Listener {
 public:
  explicit Listener(const std::string& store);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // Waits for a trusted client. Nothing after stop(), which any thread may call.
  std::optional<Channel> accept() const;
  void stop() const;

 private:
  Descriptor store_;
  Descriptor socket_;
};

}  // namespace ckptfs::daemon
