#include "daemon/probe.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <fstream>

#include "base/text.h"

namespace ckptfs::daemon {
namespace {

bool is_stopped(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (lower_case(line).starts_with("state:\tt")) return true;
  }
  return false;
}

}  // namespace

// Lines are: NUMBER: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE START END
std::optional<pid_t> lock_holder(const std::string& store) {
  struct stat lock{};
  if (stat(join_path(store, "lock").c_str(), &lock) != 0) return std::nullopt;
  const std::string file =
      fmt::format("{:02x}:{:02x}:{}", major(lock.st_dev), minor(lock.st_dev), lock.st_ino);
  std::ifstream locks("/proc/locks");
  for (std::string line; std::getline(locks, line);) {
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() > 5 && fields[1] == "FLOCK" && fields[5] == file) {
      return std::stoi(std::string(fields[4]));
    }
  }
  return std::nullopt;
}

Probe::Probe(std::string store) : store_(std::move(store)), channel_(Channel::probe(store_)) {}

std::optional<pid_t> Probe::silent_owner() const {
  if (channel_) return channel_->wait({}) ? std::nullopt : std::optional(channel_->peer_pid());
  const std::optional<pid_t> holder = lock_holder(store_);
  return holder && is_stopped(*holder) ? holder : std::nullopt;
}

}  // namespace ckptfs::daemon
