#include "remote/s3/profile.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/mutex.h"
#include "base/text.h"
#include "base/timespec.h"

namespace ckptfs::remote::s3 {
namespace {

Guarded<std::string>& anchored_folder() {
  static Guarded<std::string> folder;
  return folder;
}

std::string folder_of_process() {
  std::error_code deleted;
  return std::filesystem::current_path(deleted);
}

std::string home_of_account() {
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 16 * kKiB> strings{};
  getpwuid_r(geteuid(), &user, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

std::string setting_in(const Variables& settings, std::string_view name) {
  const auto found = settings.find(name);
  return found != settings.end() ? std::string(trimmed(found->second)) : "";
}

std::string path_for_user(const Variables& variables, std::string path) {
  if (path.starts_with("~/")) {
    const std::string home = setting_in(variables, "HOME");
    if (home.empty()) return "";
    path = std::filesystem::path(home) / path.substr(2);
  }
  if (path.empty()) return path;
  return std::filesystem::path(setting_in(variables, "PWD")) / path;
}

std::string credentials_file_of(const Variables& variables) {
  const std::string named = setting_in(variables, "AWS_SHARED_CREDENTIALS_FILE");
  return path_for_user(variables, named.empty() ? "~/.aws/credentials" : named);
}

std::string config_file_of(const Variables& variables) {
  const std::string named = setting_in(variables, "AWS_CONFIG_FILE");
  return path_for_user(variables, named.empty() ? "~/.aws/config" : named);
}

const char* profile_variable(const Variables& variables) {
  return setting_in(variables, "AWS_PROFILE").empty() ? "AWS_DEFAULT_PROFILE" : "AWS_PROFILE";
}

// Only the sections in use have to be sound.
Variables sound_section(const AwsSections& sections, const std::string& name) {
  const auto found = sections.find(name);
  if (found == sections.end()) return {};
  if (!found->second.problem.empty()) throw Error(EINVAL, found->second.problem);
  return found->second.values;
}

}  // namespace

Variables variables_from_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  if (variables["HOME"].empty()) variables["HOME"] = home_of_account();
  const std::string anchored = *anchored_folder().lock();
  variables["PWD"] = anchored.empty() ? folder_of_process() : anchored;
  return variables;
}

void anchor_environment() {
  *anchored_folder().lock() = folder_of_process();
}

Profile::Profile(const Variables& variables)
    : Profile(variables, setting_in(variables, profile_variable(variables)),
              profile_variable(variables)) {}

Profile::Profile(Variables variables, std::string name, std::string_view named_by)
    : variables_(std::move(variables)), name_(name.empty() ? "default" : std::move(name)) {
  const AwsSections credentials = read_aws_file(credentials_path());
  const AwsSections config = read_aws_file(config_file_of(variables_));
  if (name_ != "default" && !credentials.contains(name_) && !config.contains("profile " + name_)) {
    fail(EINVAL, "{} names {}, which is in neither {} nor {}", named_by, printable(name_),
         credentials_path(), config_file_of(variables_));
  }
  keys_ = sound_section(credentials, name_);
  has_keys_in_credentials_file_ = keys_.contains("aws_access_key_id");
  // A token belongs to the key beside it.
  if (has_keys_in_credentials_file_) keys_.try_emplace("aws_session_token");
  keys_.merge(sound_section(config, "profile " + name_));
  if (name_ == "default") keys_.merge(sound_section(config, name_));
  keys_.merge(sound_section(config, "services " + first_of({"services"})));
}

Profile Profile::source() const {
  return {variables_, first_of({"source_profile"}), "source_profile"};
}

std::string Profile::first_of(Names names) const {
  for (const std::string_view name : names) {
    const bool is_variable = name.ends_with("_proxy") || lower_case(name) != name;
    std::string value = setting_in(is_variable ? variables_ : keys_, name);
    if (!value.empty()) return value;
  }
  return "";
}

std::string Profile::path_of(Names names) const {
  return path_for_user(variables_, first_of(names));
}

bool Profile::is_on(Names names) const {
  const std::string value = lower_case(first_of(names));
  return value == "1" || value == "yes" || value == "true";
}

std::string Profile::credentials_path() const {
  return credentials_file_of(variables_);
}

std::string Profile::stamp_of_files(const Variables& variables) {
  std::string stamp;
  for (const std::string& path : {credentials_file_of(variables), config_file_of(variables)}) {
    struct stat status{};
    stat(path.c_str(), &status);
    stamp += fmt::format("{} {} {} ", status.st_ino, status.st_size, time_of(status.st_ctim));
  }
  return stamp;
}

}  // namespace ckptfs::remote::s3
