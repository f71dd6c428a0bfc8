#include "fuse/session.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "fuse/mount_table.h"
#include "fuse/request.h"
#include "fuse/unmount.h"

namespace ckptfs {
namespace {

constexpr unsigned kRequestBytes = kMiB;
// Writers that wait for the packer each hold a thread, and must leave some for readers.
constexpr unsigned kRequestThreads = 64;
constexpr unsigned kBackgroundRequests = 64;
// What the kernel reads at once for a reader that has said that it is sequential.
constexpr unsigned kSequentialReadAhead = 256 * kKiB;
constexpr int kWakeSignal = SIGUSR1;

void on_init(void* /*user_data*/, fuse_conn_info* connection) {
  connection->max_write = kRequestBytes;
  connection->max_background = kBackgroundRequests;
  // The kernel says when to clear setuid bits, and ioctls on folders get ENOTTY without a request.
  connection->want &= ~(FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_IOCTL_DIR);
}

void log_from_libfuse(fuse_log_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 1024> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::string_view line = text.data();
  log_error(line.substr(0, line.find_last_not_of('\n') + 1));
}

// Never auto_unmount: after a crash, a job must get errors rather than find an empty folder.
std::string option_list(const MountOptions& options) {
  std::string list = "-osubtype=ckptfs,default_permissions,noatime,fsname=";
  for (const char c : options.store) {
    if (c == ',' || c == '\\') list += '\\';
    list += c;
  }
  if (options.read_only) list += ",ro";
  if (options.allow_other) list += ",allow_other";
  return list;
}

fuse_session* new_session(MountState& state, const MountOptions& options) {
  fuse_lowlevel_ops operations{};
  operations.init = on_init;
  add_name_requests(operations);
  add_file_requests(operations);
  add_copy_requests(operations);
  add_xattr_requests(operations);

  std::string program = "ckptfs";
  std::string list = option_list(options);
  std::array words{program.data(), list.data()};
  fuse_args arguments{.argc = words.size(), .argv = words.data(), .allocated = 0};
  fuse_session* session = fuse_session_new(&arguments, &operations, sizeof(operations), &state);
  fuse_opt_free_args(&arguments);
  if (session == nullptr) fail(EINVAL, "libfuse turned down the options {}", list);
  return session;
}

void end_session(fuse_session* session) {
  fuse_session_unmount(session);
  fuse_session_destroy(session);
}

// libfuse or fusermount3 has already printed the cause.
[[noreturn]] void fail_to_mount(const MountOptions& options) {
  std::string_view advice = "in a container, add --cap-add SYS_ADMIN";
  if (geteuid() != 0) {
    advice = options.allow_other
                 ? "--allow-other needs the line user_allow_other in /etc/fuse.conf"
                 : "you need write access to it, and fusermount3 from the package fuse3";
  }
  fail(EPERM, "cannot mount at {}: {}", options.mount_point, advice);
}

// Cached reads come 128 KiB at a time unless root raises this.
bool try_to_raise_read_ahead(const std::string& mount_point) {
  const auto mount = mount_holding(mount_point);
  if (!mount) return false;
  const std::string path = fmt::format("/sys/class/bdi/{}/read_ahead_kb", mount->device);
  const Descriptor setting(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  const std::string value = std::to_string(kRequestBytes / kKiB);
  if (setting && write(setting.get(), value.data(), value.size()) > 0) return true;
  log_info(fmt::format("for faster reads, root can write {} to {}", value, path));
  return false;
}

// Returns what the log is to say of it.
std::string choose_write_path(fuse_session* session, MountState& state,
                              const MountOptions& options) {
  const Handshake agreed = shake_hands(session, options.passthrough && !options.read_only);
  state.agreed = agreed;
  if (options.read_only) return "read-only";
  std::string obstacle = options.passthrough ? "it needs Linux 6.9" : "it is turned off";
  if (agreed.passes_through) {
    obstacle = state.passthrough.start(state.tree.store(), fuse_session_fd(session));
  }
  if (obstacle.empty()) return "with passthrough for new files";
  return fmt::format("with {} writes and no passthrough: {}",
                     agreed.maps_direct_files ? "direct" : "cached", obstacle);
}

}  // namespace

void check_fuse_device() {
  if (Descriptor(open("/dev/fuse", O_RDWR | O_CLOEXEC))) return;
  const int code = errno;
  const std::string_view advice =
      code == EACCES ? "Have root run `chmod 666 /dev/fuse`"
                     : "Run `sudo modprobe fuse`, or start the container with `--device /dev/fuse "
                       "--cap-add SYS_ADMIN`";
  fail(code,
       "cannot open /dev/fuse: {}. {}. Without FUSE, `ckptfs watch`, `import` and `export` still "
       "work with --store",
       std::generic_category().message(code), advice);
}

Session::Session(Tree& tree, const MountOptions& options, std::function<void()> on_end)
    : state_(std::make_unique<MountState>(tree)),
      session_(new_session(*state_, options), end_session),
      mount_point_(options.mount_point) {
  if (fuse_session_mount(session_.get(), options.mount_point.c_str()) != 0) fail_to_mount(options);
  device_ = mount_holding(mount_point_).value_or(MountEntry()).device;
  const std::string writes = choose_write_path(session_.get(), *state_, options);
  fuse_set_log_func(log_from_libfuse);
  const bool is_raised = try_to_raise_read_ahead(options.mount_point);
  state_->filler.start(mount_point_, is_raised ? kRequestBytes : kSequentialReadAhead);
  log_info(fmt::format("mounted at {}, {}", options.mount_point, writes));

  struct sigaction wake{};
  wake.sa_handler = [](int /*signal*/) {};
  sigaction(kWakeSignal, &wake, nullptr);
  loop_ = std::thread([this, on_end = std::move(on_end)] { serve(on_end); });
  notifier_ = std::make_unique<Notifier>(tree, session_.get(), state_->files);
}

Session::~Session() {
  notifier_.reset();
  state_->filler.stop();
  // libfuse's loop sees the flag only when a signal interrupts its wait, which may not have begun.
  while (!ended_) {
    fuse_session_exit(session_.get());
    pthread_kill(loop_.native_handle(), kWakeSignal);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  loop_.join();
  state_->files.remove_all();
  if (!keeps_mount_point_) return;
  // libfuse frees all of a session only by unmounting, so this one is kept until the process ends.
  close(fuse_session_fd(session_.get()));
  [[maybe_unused]] static fuse_session* volatile kept = session_.release();
}

bool Session::try_to_unmount() {
  const std::optional<MountEntry> mount = mount_holding(mount_point_);
  if (ended_ || !mount || mount->device != device_) return true;
  try {
    unmount(mount_point_, WhenBusy::refuse);
    return true;
  } catch (const Error& error) {
    if (error.code() != EBUSY) log_error(error.what());
    return false;
  }
}

std::chrono::steady_clock::time_point Session::last_in_use() {
  return state_->files.last_in_use();
}

void Session::serve(const std::function<void()>& on_end) {
  sigset_t wake;
  sigemptyset(&wake);
  sigaddset(&wake, kWakeSignal);
  pthread_sigmask(SIG_UNBLOCK, &wake, nullptr);

  fuse_loop_config* config = fuse_loop_cfg_create();
  fuse_loop_cfg_set_max_threads(config, kRequestThreads);
  const int result = fuse_session_loop_mt(session_.get(), config);
  fuse_loop_cfg_destroy(config);
  if (result < 0) log_error("serving ended: " + std::generic_category().message(-result));
  ended_ = true;
  on_end();
}

void Session::wait_for_closes() {
  state_->files.wait_for_releases();
  state_->filler.cancel_all();
  state_->tree.store().settle_loans();
}

void Session::wait_for_notices() {
  notifier_->wait();
}

}  // namespace ckptfs
