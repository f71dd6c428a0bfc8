#include "store/path_walk.h"

#include <sys/stat.h>

#include <deque>

#include "base/text.h"

namespace ckptfs {

std::optional<Inode> walk_path(Inode from, std::string_view path, Links links,
                               const LookUp& look_up, std::optional<Error>* why) {
  constexpr int kMostLinks = 40;
  const auto give_up = [&](int code, const std::string& message) {
    if (why != nullptr) why->emplace(code, message);
    return std::nullopt;
  };
  std::deque<std::string> names;
  const auto go_first = [&](std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '/');
    names.insert(names.begin(), parts.begin(), parts.end());
  };
  go_first(path);
  for (int followed = 0; !names.empty();) {
    const std::string name = std::move(names.front());
    names.pop_front();
    if (name == ".") continue;
    if (!S_ISDIR(from.mode)) return give_up(ENOENT, fmt::format("{} leads through a file", path));
    if (name == ".." && from.ino == kRootIno) {
      return give_up(ENOENT, fmt::format("{} leads out of the store", path));
    }
    std::optional<Inode> next = look_up(from, name);
    if (!next) return give_up(ENOENT, fmt::format("the store has no {}", path));
    if (links == Links::keep || !S_ISLNK(next->mode)) {
      from = std::move(*next);
    } else if (next->target.starts_with('/')) {
      return give_up(ENOENT, fmt::format("{} leads out, to {}", path, next->target));
    } else if (++followed > kMostLinks) {
      return give_up(ELOOP, fmt::format("{} leads through too many links", path));
    } else {
      go_first(next->target);
    }
  }
  return from;
}

}  // namespace ckptfs
