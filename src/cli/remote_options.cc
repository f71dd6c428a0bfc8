#include "cli/remote_options.h"

#include <fmt/ranges.h>
#include <sys/vfs.h>

#include <array>

#include "base/text.h"
#include "cli/reports/json.h"

namespace ckptfs::cli {
namespace {

// No parameter can have this name.
constexpr const char* kRemoteEnvironment = "remote environment";

// By the number that statfs() gives.
constexpr std::array<std::pair<uint32_t, std::string_view>, 13> kNetworkFilesystems{
    {{0x6969, "NFS"},
     {0x0bd00bd0, "Lustre"},
     {0x47504653, "GPFS"},
     {0x19830326, "BeeGFS"},
     {0x00c36400, "CephFS"},
     {0x18031977, "WekaFS"},
     {0xaad7aaea, "PanFS"},
     {0x6b414653, "AFS"},
     {0x5346414f, "AFS"},
     {0xff534d42, "SMB"},
     {0xfe534d42, "SMB"},
     {0x01021997, "9P"},
     {0x65735546, "FUSE"}}};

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
  return json_list(unpushed, [](const remote::Unpushed& one) {
    return Json::object({{"path", one.path}, {"bytes", one.bytes}, {"reason", one.reason}});
  });
}

Json conflicts_as_json(const std::vector<remote::Conflict>& conflicts) {
  return json_list(conflicts, [](const remote::Conflict& one) {
    return Json::object({{"path", one.path}, {"others", one.others}});
  });
}

std::string describe_conflict(const remote::Conflict& conflict) {
  return fmt::format(
      "conflict: several nodes wrote {}. It holds the version saved last; see also {}",
      conflict.path, fmt::join(conflict.others, ", "));
}

void note_push(const remote::PushReport& report, const Arguments& arguments, Output& output) {
  output.notes(report.remarks);
  for (const remote::Unpushed& one : report.failed) {
    output.note(fmt::format("{} was not pushed: {}", arguments.shown(one.path), one.reason));
  }
  for (const auto& conflict : report.conflicts) output.note(describe_conflict(conflict));
}

void warn_of_network_disk(const std::string& store, Output& output) {
  struct statfs disk{};
  for (std::string path = store; statfs(path.c_str(), &disk) != 0; path = parent_path(path)) {
    if (path.empty()) return;
  }
  for (const auto& [magic, name] : kNetworkFilesystems) {
    if (magic != static_cast<uint32_t>(disk.f_type)) continue;
    output.note(fmt::format(
        "warning: the store {} is on {}, and its index is not safe on a network filesystem. Keep "
        "the store on a local disk, and `ckptfs push` it to a folder there",
        store, name));
  }
}

}  // namespace ckptfs::cli
