#include "cli/mount_helper.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "cli/mounting.h"

namespace ckptfs::cli {
namespace {

constexpr std::string_view kHelperUsage =
    "usage: mount.ckptfs STORE DIR [-sfnv] [-o OPTIONS]; see `man ckptfs`";

// They are meant for mount(8) or systemd, or every ckptfs mount is like that. `user` brings noexec.
constexpr std::string_view kOptionsWithoutEffect =
    "defaults auto noauto nofail _netdev comment user users nouser owner group async atime noatime "
    "nodiratime relatime dev nodev suid nosuid exec noexec";

// fstab quotes a value that holds commas.
std::vector<std::string> split_mount_options(std::string_view list) {
  std::vector<std::string> options(1);
  bool quoted = false;
  for (const char c : list) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == ',' && !quoted) {
      options.emplace_back();
    } else {
      options.back() += c;
    }
  }
  std::erase(options, "");
  return options;
}

// Returns whether the option is known.
bool add_mount_option(const std::string& option, HelperRequest& request) {
  const size_t equals = option.find('=');
  std::string name = option.substr(0, equals);
  const std::string value = equals == std::string::npos ? "" : option.substr(equals + 1);
  if (name.starts_with("x-") || name.starts_with("X-")) return true;
  if (std::ranges::count(split(kOptionsWithoutEffect, ' '), name) > 0) return true;
  if (name == "remount") fail(EINVAL, "ckptfs cannot remount; unmount it and mount it again");
  if (name == "rw") {
    std::erase(request.words, "--read-only");
    return true;
  }
  if (name == "setuid") {
    request.user = value;
    return true;
  }
  std::ranges::replace(name, '_', '-');
  const std::string flag = name == "ro" ? "--read-only" : "--" + name;
  const std::vector<Parameter> parameters = mount_parameters();
  const auto parameter = std::ranges::find(parameters, flag, &Parameter::name);
  if (parameter == parameters.end() || flag == "--foreground") return false;
  if (parameter->kind == Kind::flag && equals != std::string::npos) {
    fail(EINVAL, "the option {} takes no value", name);
  }
  if (parameter->kind != Kind::flag && value.empty()) {
    fail(EINVAL, "the option {0} needs a value: {0}={1}", name, parameter->value_name);
  }
  request.words.push_back(value.empty() ? flag : fmt::format("{}={}", flag, value));
  return true;
}

}  // namespace

HelperRequest read_helper_request(const std::vector<std::string>& words) {
  HelperRequest request{.words = {"mount"}};
  std::string options;
  bool is_sloppy = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with('-')) {
      request.words.push_back(word);
    } else if ((word == "-o" || word == "-t") && i + 1 < words.size()) {
      ++i;
      if (word == "-o") options += ',' + words[i];
    } else if (word.starts_with("-o") && word.size() > 2) {
      options += ',' + word.substr(2);
    } else if (word.find_first_not_of("sfnv", 1) == std::string::npos) {
      is_sloppy |= word.find('s') != std::string::npos;
      request.is_fake |= word.find('f') != std::string::npos;
    } else {
      fail(EINVAL, "{}", kHelperUsage);
    }
  }
  if (request.words.size() != 3) fail(EINVAL, "{}", kHelperUsage);
  for (const std::string& option : split_mount_options(options)) {
    if (add_mount_option(option, request) || is_sloppy) continue;
    fail(EINVAL, "unknown option {}; use those of `ckptfs mount --help` without their dashes",
         option);
  }
  return request;
}

void become_user(const std::string& name) {
  const passwd* user = getpwnam(name.c_str());
  if (user == nullptr) fail(ENOENT, "setuid={} names no user of this machine", name);
  if (user->pw_uid == geteuid()) return;
  const uid_t uid = user->pw_uid;
  const gid_t gid = user->pw_gid;
  setenv("HOME", user->pw_dir, 1);
  if (initgroups(name.c_str(), gid) != 0 || setgid(gid) != 0 || setuid(uid) != 0) {
    fail_errno("become the user", name);
  }
}

int helper_status(Exit status) {
  constexpr int kWrongInvocation = 1;
  constexpr int kMountFailure = 32;
  if (status == Exit::done) return 0;
  return status == Exit::usage ? kWrongInvocation : kMountFailure;
}

}  // namespace ckptfs::cli
