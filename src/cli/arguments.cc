#include "cli/arguments.h"

#include "base/error.h"
#include "base/subpath.h"
#include "base/text.h"

namespace ckptfs::cli {

const std::string& Arguments::value(std::string_view name) const {
  const auto found = values.find(name);
  if (found == values.end() || found->second.empty()) fail(EINVAL, "{} is missing", name);
  return found->second.back();
}

std::optional<std::string> Arguments::find(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return value(name);
}

std::vector<std::string> Arguments::all(std::string_view name) const {
  const auto found = values.find(name);
  return found == values.end() ? std::vector<std::string>() : found->second;
}

std::string Arguments::shown(std::string_view tree_path) const {
  if (tree_path.starts_with('/')) return std::string(tree_path);
  const auto rest = path_below(mount_root, tree_path);
  return rest ? join_path(mount_point, *rest) : std::string(tree_path);
}

void Arguments::write(WireWriter& wire) const {
  wire.text(mount_point);
  wire.text(mount_root);
  wire.number(terminal_columns);
  wire.number(values.size());
  for (const auto& [name, list] : values) {
    wire.text(name);
    wire.number(list.size());
    for (const std::string& item : list) wire.text(item);
  }
}

Arguments Arguments::read(WireReader& wire) {
  Arguments arguments;
  arguments.mount_point = wire.text();
  arguments.mount_root = wire.text();
  arguments.terminal_columns = wire.number();
  for (size_t names = wire.count(); names > 0; --names) {
    std::vector<std::string>& list = arguments.values[wire.text()];
    for (size_t items = wire.count(); items > 0; --items) list.push_back(wire.text());
  }
  return arguments;
}

}  // namespace ckptfs::cli
