#include "scripted_server.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/error.h"

namespace ckptfs::test {
namespace {

// Empty once the client has gone.
std::string receive_http_request(int socket) {
  constexpr std::string_view kLength = "Content-Length: ";
  std::string text;
  for (std::array<char, 4096> piece{};;) {
    if (const size_t head = text.find("\r\n\r\n"); head != std::string::npos) {
      const size_t length = text.find(kLength);
      const size_t body = length < head ? std::stoul(text.substr(length + kLength.size())) : 0;
      if (text.size() >= head + 4 + body) return text;
    }
    const ssize_t count = recv(socket, piece.data(), piece.size(), 0);
    if (count <= 0) return "";
    text.append(piece.data(), count);
  }
}

}  // namespace

ScriptedServer::Answer ScriptedServer::answer(int status, std::string_view body,
                                              std::string_view headers) {
  return {fmt::format("HTTP/1.1 {} Scripted\r\nContent-Length: {}\r\n{}{}\r\n{}", status,
                      body.size(), headers, headers.empty() ? "" : "\r\n", body)};
}

ScriptedServer::Answer ScriptedServer::refusal(int status, std::string_view code,
                                               std::string_view more_xml) {
  return answer(status, fmt::format("<Error><Code>{}</Code>{}</Error>", code, more_xml));
}

ScriptedServer::ScriptedServer() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), SOMAXCONN) != 0 ||
      getsockname(listener_.get(), generic, &size) != 0) {
    fail_errno("listen on", "loopback");
  }
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread([this] {
    for (int client = 0;
         (client = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      const std::lock_guard lock(mutex_);
      sockets_.emplace_back(client);
      servers_.emplace_back([this, client] { serve(client); });
    }
  });
}

ScriptedServer::~ScriptedServer() {
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  for (const Descriptor& client : sockets_) shutdown(client.get(), SHUT_RDWR);
  servers_.clear();
}

void ScriptedServer::script(std::deque<Answer> answers) {
  const std::lock_guard lock(mutex_);
  answers_ = std::move(answers);
  requests_.clear();
}

std::vector<std::string> ScriptedServer::requests() {
  const std::lock_guard lock(mutex_);
  return requests_;
}

size_t ScriptedServer::connections() {
  const std::lock_guard lock(mutex_);
  return sockets_.size();
}

void ScriptedServer::serve(int socket) {
  for (std::string request; !(request = receive_http_request(socket)).empty();) {
    std::unique_lock lock(mutex_);
    requests_.push_back(request);
    const Answer next = answers_.at(0);
    if (answers_.size() > 1) answers_.pop_front();
    lock.unlock();
    send(socket, next.bytes.data(), next.bytes.size(), MSG_NOSIGNAL);
    if (next.hangs_up) shutdown(socket, SHUT_RDWR);
  }
}

}  // namespace ckptfs::test
