#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/os.h"

namespace ckptfs::test {

// An HTTP server on loopback that gives prepared answers in order, and repeats the last.
class ScriptedServer {
 public:
  struct Answer {
    std::string bytes;  // none makes it stall
    bool hangs_up = false;
  };
  static Answer answer(int status, std::string_view body = "", std::string_view headers = "");
  static Answer refusal(int status, std::string_view code, std::string_view more_xml = "");

  ScriptedServer();
  ~ScriptedServer();

  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  // Also forgets the requests so far.
  void script(std::deque<Answer> answers);
  std::vector<std::string> requests();
  size_t connections();

 private:
  void serve(int socket);

  Descriptor listener_;
  uint16_t port_ = 0;
  std::mutex mutex_;
  std::deque<Answer> answers_;
  std::vector<std::string> requests_;
  std::vector<Descriptor> sockets_;
  std::vector<std::jthread> servers_;
  std::thread acceptor_;
};

}  // namespace ckptfs::test
