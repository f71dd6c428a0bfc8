#include "daemon/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "base/error.h"
#include "base/log.h"

namespace ckptfs::daemon {
namespace {

constexpr const char* kSocketName = "control.sock";
// A message is its body's size, its type, and the body.
constexpr size_t kMessageHeaderBytes = sizeof(uint32_t) + 1;
constexpr size_t kLargestMessage = kGiB;

Descriptor open_store_folder(const std::string& store) {
  return Descriptor(open(store.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

Descriptor new_socket() {
  Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd) fail_errno("make", "a socket");
  return fd;
}

// An address holds only 107 bytes, so it names the store by descriptor.
bool call_with_address(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& fd,
                       const Descriptor& store) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("/proc/self/fd/{}/{}", store.get(), kSocketName)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return call(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
}

ucred peer_of(const Descriptor& fd) {
  ucred peer{.uid = static_cast<uid_t>(-1)};  // no user, should the call fail
  socklen_t size = sizeof(peer);
  getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool receive_exactly(int fd, MutableBytes out) {
  while (!out.empty()) {
    const ssize_t count = recv(fd, out.data(), out.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    out = out.subspan(count);
  }
  return true;
}

}  // namespace

std::optional<Channel> Channel::connect(const std::string& store) {
  Descriptor fd = new_socket();
  const Descriptor folder = open_store_folder(store);
  if (folder && call_with_address(::connect, fd, folder)) return Channel(std::move(fd));
  if (errno == EACCES) fail(EACCES, "the store {} is not yours; run this as its owner", store);
  return std::nullopt;
}

std::optional<Channel> Channel::probe(const std::string& store) {
  Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!call_with_address(::connect, fd, open_store_folder(store))) return std::nullopt;
  shutdown(fd.get(), SHUT_WR);  // so that the owner waits for no request
  return Channel(std::move(fd));
}

bool Channel::send(Message::Type type, ByteView body) const {
  Bytes message(kMessageHeaderBytes);
  store<uint32_t>(message.data(), body.size());
  message.back() = static_cast<uint8_t>(type);
  message.insert(message.end(), body.begin(), body.end());
  for (ByteView rest = message; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) rest = rest.subspan(count);
  }
  return true;
}

std::optional<Message> Channel::receive() const {
  std::array<uint8_t, kMessageHeaderBytes> header{};
  if (!receive_exactly(socket_.get(), header)) return std::nullopt;
  const auto size = load<uint32_t>(header.data());
  if (size > kLargestMessage) fail(EPROTO, "a control message of {} bytes is too large", size);
  Message message{static_cast<Message::Type>(header.back()), Bytes(size)};
  if (!receive_exactly(socket_.get(), message.body)) return std::nullopt;
  return message;
}

bool Channel::wait(std::chrono::milliseconds patience) const {
  pollfd wanted{.fd = socket_.get(), .events = POLLIN};
  return poll(&wanted, 1, static_cast<int>(patience.count())) > 0;
}

// Linux calls the socket writable only while most of its buffer is free. A hangup also ends the
// poll, and rightly so, since a send then fails at once.
bool Channel::is_congested() const {
  pollfd wanted{.fd = socket_.get(), .events = POLLOUT};
  return poll(&wanted, 1, 0) <= 0;
}

pid_t Channel::peer_pid() const {
  return peer_of(socket_).pid;
}

void Channel::hang_up() const {
  shutdown(socket_.get(), SHUT_RDWR);
}

bool Channel::peer_is_trusted() const {
  const uid_t user = peer_of(socket_).uid;
  return user == geteuid() || user == 0;
}

Listener::Listener(const std::string& store) : store_(open_store_folder(store)) {
  if (!store_) fail_errno("open", store);
  socket_ = new_socket();
  unlinkat(store_.get(), kSocketName, 0);  // left by an owner that was killed
  // No one can connect before listen(), so the mode is in place in time.
  if (!call_with_address(bind, socket_, store_) ||
      fchmodat(store_.get(), kSocketName, S_IRUSR | S_IWUSR, 0) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    fail_errno("make the control socket in", store);
  }
}

Listener::~Listener() {
  unlinkat(store_.get(), kSocketName, 0);
}

std::optional<Channel> Listener::accept() const {
  while (true) {
    Descriptor fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (fd) {
      Channel channel(std::move(fd));
      if (channel.peer_is_trusted()) return channel;
      log_error("turned away another user's connection to the control socket");
    } else if (errno == EINVAL) {
      return std::nullopt;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // out of descriptors, for now
    }
  }
}

void Listener::stop() const {
  shutdown(socket_.get(), SHUT_RDWR);
}

}  // namespace ckptfs::daemon
