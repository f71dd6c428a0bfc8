#include "remote/s3/credential_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr off_t kMostProcessOutput = kMiB;
constexpr std::chrono::milliseconds kProcessCheckInterval{10};

// posix_spawnp() would search the daemon's PATH, and not its caller's.
std::string find_program(const std::string& name, const Profile& profile) {
  const std::filesystem::path folder = profile.first_of({"PWD"});
  if (name.find('/') != std::string::npos) return folder / name;
  const std::string search = profile.first_of({"PATH"});
  for (const std::string_view entry :
       split(search.empty() ? "/usr/bin:/bin" : std::string_view(search), ':')) {
    std::string path = folder / entry / name;
    std::error_code missing;
    if (std::filesystem::is_regular_file(path, missing) && access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return "";
}

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// For a forked child, which may only make system calls. Returns the errno of a failure.
int become_program(const char* program, char* const* argv, char* const* envp, const char* folder,
                   int output) {
  // It leads a session of its own, so that its children can be ended with it.
  setsid();
  // The daemon blocks and ignores signals, which a program would inherit.
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
  if (dup2(output, STDOUT_FILENO) >= 0 && dup2(nowhere, STDIN_FILENO) >= 0 &&
      dup2(nowhere, STDERR_FILENO) >= 0 && chdir(folder) == 0) {
    execve(program, argv, envp);
  }
  return errno;
}

pid_t start_credential_process(const Profile& profile, int output) {
  std::vector<std::string> words = split_command(profile.first_of({"credential_process"}));
  const std::string program = find_program(words.at(0), profile);
  std::vector<std::string> environment;
  for (const auto& [name, value] : profile.variables()) {
    environment.push_back(fmt::format("{}={}", name, value));
  }
  // A mount may outlive the folder that it was started in.
  std::string folder = profile.first_of({"PWD"});
  if (access(folder.c_str(), X_OK) != 0) folder = "/";

  const std::vector<char*> argv = null_terminated(words);
  const std::vector<char*> envp = null_terminated(environment);
  // posix_spawn() can change folders only from glibc 2.29 on. This pipe closes once the program
  // runs.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("run", "the credential_process");
  const Descriptor from_child(ends[0]);
  Descriptor to_parent(ends[1]);
  const pid_t child = fork();
  if (child < 0) fail_errno("run", "the credential_process");
  if (child == 0) {
    const int code =
        become_program(program.c_str(), argv.data(), envp.data(), folder.c_str(), output);
    _exit(write(to_parent.get(), &code, sizeof(code)) < 0 ? 2 : 1);
  }
  to_parent = Descriptor();
  int code = 0;
  if (TEMP_FAILURE_RETRY(read(from_child.get(), &code, sizeof(code))) > 0)
    waitpid(child, nullptr, 0);
  if (code != 0) {
    // A first word like NAME=value was meant for a shell, and the value may be a secret.
    fail(EACCES, "cannot run {}, the credential_process of the AWS profile {}: {}",
         printable(words[0].substr(0, words[0].find('='))), profile.name(), std::strerror(code));
  }
  return child;
}

}  // namespace

std::vector<std::string> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (size_t at = 0; at < command.size(); ++at) {
    const char c = command[at];
    if (quote == 0 && (c == ' ' || c == '\t')) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    const char next = at + 1 < command.size() ? command[at + 1] : '\0';
    const bool can_escape = quote == 0 || (quote == '"' && (next == '"' || next == '\\'));
    if (c == '\\' && next != 0 && can_escape) {
      words.back() += command[++at];
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) fail(EINVAL, "the AWS profile's credential_process has an open quote; close it");
  return words;
}

std::string run_credential_process(const Profile& profile, std::chrono::milliseconds limit,
                                   const std::atomic<bool>& cancelled) {
  // Unlike a pipe, a file needs no draining, and an agent that the program leaves may keep it open.
  const Descriptor output(memfd_create("credentials", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!output) fail_errno("make room for", "the output of credential_process");
  const auto printed = [&] {
    struct stat file{};
    fstat(output.get(), &file);
    return file.st_size;
  };
  const auto deadline = std::chrono::steady_clock::now() + limit;
  const pid_t child = start_credential_process(profile, output.get());
  int status = 0;
  std::string problem;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= deadline) problem = "did not end in time";
    if (cancelled || !problem.empty() || printed() > kMostProcessOutput) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      break;
    }
    std::this_thread::sleep_for(kProcessCheckInterval);
  }
  // The file lives in memory, which something that the program left running must not fill.
  fcntl(output.get(), F_ADD_SEALS, F_SEAL_GROW);
  if (cancelled) fail(ECANCELED, "the transfer was cancelled");
  const off_t size = printed();
  if (size > kMostProcessOutput) problem = "prints too much";
  if (problem.empty() && status != 0) {
    problem = WIFEXITED(status) ? fmt::format("exits with {}", WEXITSTATUS(status)) : "was killed";
  }
  if (!problem.empty()) {
    fail(EACCES, "the credential_process of the AWS profile {} {}; run it yourself to see why",
         profile.name(), problem);
  }
  std::string text(size, '\0');
  if (pread(output.get(), text.data(), text.size(), 0) != size) {
    fail_errno("read", "the output of credential_process");
  }
  return text;
}

}  // namespace ckptfs::remote::s3
