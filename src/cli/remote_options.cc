#include "cli/remote_options.h"

#include <sys/vfs.h>

#include "base/text.h"

namespace ckptfs::cli {
namespace {

// No parameter can have this name.
constexpr const char* kRemoteEnvironment = "remote environment";

std::string_view network_filesystem_name(uint32_t magic) {
  switch (magic) {
    case 0x6969:
      return "NFS";
    case 0x0bd00bd0:
      return "Lustre";
    case 0x47504653:
      return "GPFS";
    case 0x19830326:
      return "BeeGFS";
    case 0x00c36400:
      return "CephFS";
    case 0x18031977:
      return "WekaFS";
    case 0xaad7aaea:
      return "PanFS";
    case 0x6b414653:
    case 0x5346414f:
      return "AFS";
    case 0xff534d42:
    case 0xfe534d42:
      return "SMB";
    case 0x01021997:
      return "9P";
    case 0x65735546:
      return "FUSE";
    default:
      return "";
  }
}

}  // namespace

void resolve_remote(std::string& text, Arguments& arguments) {
  const remote::Address address = remote::address_of(text);
  text = address.url;
  for (const auto& [name, value] : address.variables) {
    arguments.values[kRemoteEnvironment].push_back(fmt::format("{}={}", name, value));
  }
}

remote::Address remote_address(const Arguments& arguments, std::string_view parameter) {
  remote::Address address{.url = arguments.value(parameter)};
  for (const std::string& setting : arguments.all(kRemoteEnvironment)) {
    const size_t equals = setting.find('=');
    address.variables[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  return address;
}

Json unpushed_as_json(const std::vector<remote::Unpushed>& unpushed) {
  std::vector<Json> items;
  items.reserve(unpushed.size());
  for (const remote::Unpushed& one : unpushed) {
    items.push_back(
        Json::object({{"path", one.path}, {"bytes", one.bytes}, {"reason", one.reason}}));
  }
  return Json::array(items);
}

Json conflicts_as_json(const std::vector<remote::Conflict>& conflicts) {
  std::vector<Json> items;
  items.reserve(conflicts.size());
  for (const remote::Conflict& one : conflicts) {
    items.push_back(Json::object({{"path", one.path}, {"others", Json::strings(one.others)}}));
  }
  return Json::array(items);
}

std::string describe_conflict(const remote::Conflict& conflict) {
  std::string others;
  for (const std::string& other : conflict.others) others += (others.empty() ? "" : ", ") + other;
  return fmt::format("conflict: {} has {} different versions, and all are kept; see also {}",
                     conflict.path, conflict.others.size() + 1, others);
}

void warn_of_network_disk(const std::string& store, Output& output) {
  struct statfs disk {};
  for (std::string path = store; statfs(path.c_str(), &disk) != 0; path = parent_path(path)) {
    if (path.empty()) return;
  }
  const std::string_view name = network_filesystem_name(static_cast<uint32_t>(disk.f_type));
  if (name.empty()) return;
  output.note(fmt::format(
      "warning: the store {} is on {}, and its index is not safe on a network filesystem. Keep the "
      "store on a local disk, and `ckptfs push` it to a folder there",
      store, name));
}

}  // namespace ckptfs::cli
