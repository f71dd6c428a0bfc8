#include "remote/s3/profile.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "base/timespec.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr const char* kCredentialsFile = "AWS_SHARED_CREDENTIALS_FILE";
constexpr const char* kConfigFile = "AWS_CONFIG_FILE";
constexpr std::array kPathVariables{kCredentialsFile, kConfigFile, "AWS_CA_BUNDLE", "HOME"};
constexpr std::array kPlainVariables{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                                     "AWS_SESSION_TOKEN", "AWS_NO_SIGN_REQUEST",
                                     "AWS_REGION",        "AWS_DEFAULT_REGION",
                                     "AWS_ENDPOINT_URL",  "AWS_ENDPOINT_URL_S3",
                                     "AWS_PROFILE",       "AWS_MAX_ATTEMPTS",
                                     "https_proxy",       "HTTPS_PROXY",
                                     "http_proxy",        "HTTP_PROXY",
                                     "all_proxy",         "ALL_PROXY",
                                     "no_proxy",          "NO_PROXY"};
constexpr uint64_t kLargestAwsFile = 16 * kMiB;

using IniSections = std::map<std::string, Variables, std::less<>>;

std::string environment_value(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? value : "";
}

std::string home_folder() {
  if (std::string home = environment_value("HOME"); !home.empty()) return home;
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 16 * kKiB> strings{};
  getpwuid_r(geteuid(), &user, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

std::string path_from_environment(const char* name) {
  std::string path = name == std::string_view("HOME") ? home_folder() : environment_value(name);
  if (path.starts_with("~/")) path.replace(0, 1, home_folder());
  std::error_code no_working_folder;
  return path.empty() ? path : std::filesystem::absolute(path, no_working_folder).string();
}

std::string aws_file_path(const Variables& variables, const char* variable) {
  if (const auto named = variables.find(variable); named != variables.end()) return named->second;
  const auto home = variables.find("HOME");
  if (home == variables.end()) return "";
  return home->second + (variable == kConfigFile ? "/.aws/config" : "/.aws/credentials");
}

std::string text_of_aws_file(const std::string& path) {
  // /dev/null is the usual way to switch a file off.
  std::error_code missing;
  if (!std::filesystem::is_regular_file(path, missing)) return "";
  const auto file = Os::real().open(path, Os::Open::read);
  if (file->size() > kLargestAwsFile) fail(EFBIG, "{} is too large to hold AWS settings", path);
  Bytes bytes(file->size());
  file->read(0, bytes);
  return std::string(text_of(bytes));
}

// `[profile  "a b"]` gives "profile a b".
std::string ini_section_name(std::string_view line) {
  std::string inside(line.substr(1, line.find(']') - 1));
  std::erase(inside, '"');
  std::string name;
  for (const std::string_view word : split(inside, ' ')) {
    name += fmt::format("{}{}", name.empty() ? "" : " ", word);
  }
  return name;
}

IniSections read_aws_file(const std::string& path) {
  const std::string text = text_of_aws_file(path);
  IniSections sections;
  Variables* section = nullptr;
  std::string parent;  // a key without a value, under which deeper lines are nested
  size_t parent_indent = 0;
  for (const std::string_view whole : split(text, '\n')) {
    const std::string_view line = trimmed(whole);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[') {
      section = &sections[ini_section_name(line)];
      parent.clear();
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    // The line itself may hold a secret.
    if (section == nullptr || equals == std::string_view::npos) {
      fail(EINVAL, "{} has a line that is not KEY = VALUE under a [profile]; correct it", path);
    }
    const std::string key = lower_case(trimmed(line.substr(0, equals)));
    const std::string_view value = trimmed(line.substr(equals + 1));
    const size_t indent = line.data() - whole.data();
    if (!parent.empty() && indent > parent_indent) {
      (*section)[fmt::format("{}.{}", parent, key)] = value;
    } else {
      (*section)[key] = value;
      parent = value.empty() ? key : "";
      parent_indent = indent;
    }
  }
  return sections;
}

}  // namespace

Variables variables_from_environment() {
  Variables variables;
  for (const char* name : kPlainVariables) variables[name] = trimmed(environment_value(name));
  for (const char* name : kPathVariables) variables[name] = path_from_environment(name);
  std::erase_if(variables, [](const auto& variable) { return variable.second.empty(); });
  return variables;
}

void anchor_environment() {
  for (const char* name : kPathVariables) {
    if (!environment_value(name).empty()) setenv(name, path_from_environment(name).c_str(), 1);
  }
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

Profile::Profile(Variables variables) : values_(std::move(variables)) {
  name_ = first_of({"AWS_PROFILE"});
  if (name_.empty()) name_ = "default";
  const std::string credentials_path = aws_file_path(values_, kCredentialsFile);
  const std::string config_path = aws_file_path(values_, kConfigFile);
  IniSections credentials = read_aws_file(credentials_path);
  IniSections config = read_aws_file(config_path);
  if (name_ != "default" && !credentials.contains(name_) && !config.contains("profile " + name_)) {
    fail(EINVAL, "AWS_PROFILE names {}, which is in neither {} nor {}", name_, credentials_path,
         config_path);
  }
  Variables profile = credentials[name_];
  // A token belongs to the key beside it.
  if (profile.contains("aws_access_key_id")) profile.try_emplace("aws_session_token");
  profile.merge(config["profile " + name_]);
  if (name_ == "default") profile.merge(config[name_]);
  profile.merge(config["services " + profile["services"]]);
  values_.merge(profile);
}

std::string Profile::first_of(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    const auto found = values_.find(name);
    if (found != values_.end() && !found->second.empty()) return found->second;
  }
  return "";
}

Credentials Profile::credentials() const {
  const std::string no_sign = lower_case(first_of({"AWS_NO_SIGN_REQUEST"}));
  if (no_sign == "1" || no_sign == "yes" || no_sign == "true") return {};
  Credentials found{first_of({"AWS_ACCESS_KEY_ID"}), first_of({"AWS_SECRET_ACCESS_KEY"}),
                    first_of({"AWS_SESSION_TOKEN"})};
  if (found.key_id.empty() != found.secret.empty()) {
    fail(EACCES, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  }
  if (found.key_id.empty()) {
    found = {first_of({"aws_access_key_id"}), first_of({"aws_secret_access_key"}),
             first_of({"aws_session_token"})};
    const bool is_indirect =
        !first_of({"sso_session", "sso_start_url", "credential_process"}).empty();
    if (!first_of({"role_arn"}).empty() || (found.key_id.empty() && is_indirect)) {
      fail(EACCES,
           "the AWS profile {} uses a role, SSO or a program, and ckptfs reads only keys; `aws "
           "configure export-credentials --format env` prints them",
           name_);
    }
  }
  if (found.key_id.empty() || found.secret.empty()) {
    fail(EACCES,
         "no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put both keys "
         "under [{}] in {}. For a public bucket, set AWS_NO_SIGN_REQUEST=yes",
         name_, aws_file_path(values_, kCredentialsFile));
  }
  if (std::ranges::any_of(found.key_id + found.token, [](char c) { return c <= ' ' || c > '~'; })) {
    fail(EACCES, "the S3 access key id or session token holds a space or a stray character");
  }
  return found;
}

std::string Profile::stamp_of_files(const Variables& variables) {
  std::string stamp;
  for (const char* variable : {kCredentialsFile, kConfigFile}) {
    struct stat status {};
    stat(aws_file_path(variables, variable).c_str(), &status);
    stamp += fmt::format("{} {} {} ", status.st_ino, status.st_size, time_of(status.st_ctim));
  }
  return stamp;
}

}  // namespace ckptfs::remote::s3
