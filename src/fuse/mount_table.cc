#include "fuse/mount_table.h"

#include <sys/statfs.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "base/subpath.h"
#include "base/text.h"

namespace ckptfs {
namespace {

struct TableRow {
  MountEntry mount;
  bool is_ours = false;
};

// The kernel writes blanks and backslashes as \ooo.
std::string unescape_field(std::string_view field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '\\' && i + 3 < field.size()) {
      text += static_cast<char>(std::stoi(std::string(field.substr(i + 1, 3)), nullptr, 8));
      i += 3;
    } else {
      text += field[i];
    }
  }
  return text;
}

// Lines are: ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS
std::vector<TableRow> read_mount_table() {
  std::vector<TableRow> rows;
  std::ifstream table("/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string_view> fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    rows.push_back({.mount = {.mount_point = unescape_field(fields[4]),
                              .store = unescape_field(dash[2]),
                              .root = unescape_field(fields[3].substr(1)),
                              .device = std::string(fields[2]),
                              .read_only = fields.back().starts_with("ro")},
                    .is_ours = dash[1] == "fuse.ckptfs"});
  }
  return rows;
}

}  // namespace

std::optional<MountEntry> mount_holding(std::string_view path) {
  std::optional<TableRow> deepest;
  for (TableRow& row : read_mount_table()) {
    if (!path_below(row.mount.mount_point, path)) continue;
    // Of two mounts at one place, the later is on top.
    if (!deepest || row.mount.mount_point.size() >= deepest->mount.mount_point.size()) {
      deepest = std::move(row);
    }
  }
  if (!deepest || !deepest->is_ours) return std::nullopt;
  return deepest->mount;
}

std::vector<MountEntry> mounts_of(std::string_view store) {
  std::vector<MountEntry> mounts;
  for (TableRow& row : read_mount_table()) {
    if (row.is_ours && row.mount.store == store) mounts.push_back(std::move(row.mount));
  }
  return mounts;
}

// stat() could be answered from the kernel's cache; statfs() never is.
bool is_stale(const MountEntry& mount) {
  struct statfs status{};
  return statfs(mount.mount_point.c_str(), &status) != 0 &&
         (errno == ENOTCONN || errno == ECONNABORTED);
}

}  // namespace ckptfs
