#include "ops/host/name_notices.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/text.h"

namespace ckptfs::ops {

NameNotices::NameNotices() : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

void NameNotices::watch(const std::string& folder) {
  const int number =
      inotify_add_watch(events_.get(), folder.c_str(), IN_CREATE | IN_MOVE | IN_ONLYDIR);
  if (number >= 0) folders_[number] = folder;
}

std::vector<std::string> NameNotices::take() {
  std::vector<std::string> made;
  Buffer events(64 * kKiB);
  for (ssize_t size = 0; (size = read(events_.get(), events.data(), events.size())) > 0;) {
    for (const uint8_t* at = events.data(); at < events.data() + size;) {
      const auto event = load<inotify_event>(at);
      const char* name = reinterpret_cast<const char*>(at + sizeof(event));
      at += sizeof(event) + event.len;
      if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
      if (event.len == 0 || !folders_.contains(event.wd)) continue;
      std::string path = join_path(folders_[event.wd], name);
      std::erase(made, path);
      if ((event.mask & IN_MOVED_FROM) == 0) made.push_back(std::move(path));
    }
  }
  return made;
}

}  // namespace ckptfs::ops
