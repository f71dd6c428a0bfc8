#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/wire.h"

namespace ckptfs::cli {

// A parsed command line, by parameter name ("TAG", "--base"). Values have passed the check of
// their kind, so quantities.h parses them without fail.
struct Arguments {
  std::map<std::string, std::vector<std::string>, std::less<>> values;
  // Where the user sees the tree's folder `mount_root`. Both are empty with --store.
  std::string mount_point;
  std::string mount_root;
  // Of the user's standard output; 0 if it is no terminal.
  unsigned terminal_columns = 0;

  bool has(std::string_view name) const { return values.contains(name); }
  // Throws if there is none.
  const std::string& value(std::string_view name) const;
  std::optional<std::string> find(std::string_view name) const;
  std::vector<std::string> all(std::string_view name) const;

  // A path in the tree as the user would type it. An absolute path is on the host, and stays.
  std::string shown(std::string_view tree_path) const;

  void write(WireWriter& wire) const;
  static Arguments read(WireReader& wire);
};

}  // namespace ckptfs::cli
