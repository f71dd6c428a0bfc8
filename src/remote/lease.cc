#include "remote/lease.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timespec.h"

namespace ckptfs::remote {
namespace {

constexpr const char* kLocksFolder = "locks";
constexpr Time kRenewalPeriod = 30 * kSecond;
// The gap between these two is longer than any request that its holder may have under way.
constexpr Time kHolderTrustsFor = 120 * kSecond;
constexpr Time kRivalsRespectFor = 300 * kSecond;

// Unlike the steady clock, it runs on while the machine is suspended.
Time since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return time_of(now);
}

// Equal for processes that can see each other's numbers.
const std::string& this_machine() {
  std::error_code unknown;
  static const std::string name = fmt::format(
      "{:016x}", hash64(Os::real().boot_id() +
                        std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string()));
  return name;
}

std::string_view word_for(Lease::Purpose purpose) {
  return purpose == Lease::Purpose::push ? "push" : "gc";
}

// A lock is named PURPOSE-MACHINE-PROCESS-NUMBER.lock.
class LockNames {
 public:
  std::string take(Lease::Purpose purpose) {
    const Lock lock(mutex_);
    return *held_
                .insert(fmt::format("{}-{}-{}-{:x}.lock", word_for(purpose), this_machine(),
                                    getpid(), ++last_number_))
                .first;
  }

  void give_back(const std::string& name) {
    const Lock lock(mutex_);
    held_.erase(name);
  }

  // Whether its holder was on this machine and is known to be gone.
  bool is_orphan(const std::string& name) {
    const std::vector<std::string_view> parts = split(name, '-');
    pid_t process = 0;
    if (parts.size() != 4 || parts[1] != this_machine()) return false;
    std::from_chars(parts[2].data(), parts[2].data() + parts[2].size(), process);
    if (process != getpid()) return process > 0 && kill(process, 0) != 0 && errno == ESRCH;
    const Lock lock(mutex_);
    return !held_.contains(name);
  }

 private:
  Mutex mutex_;
  std::set<std::string> held_ GUARDED_BY(mutex_);
  uint64_t last_number_ GUARDED_BY(mutex_) = 0;
};

LockNames& lock_names() {
  static LockNames names;
  return names;
}

}  // namespace

Lease::Lease(Remote& remote, Purpose purpose, Time patience)
    : remote_(remote), purpose_(purpose), name_(lock_names().take(purpose)) {
  try {
    const Time deadline = since_boot() + patience;
    for (std::chrono::milliseconds pause{50};; pause = std::min(2 * pause, decltype(pause){1000})) {
      const Time asked = Os::real().now();
      renew();
      if (!has_rival(asked)) break;
      if (since_boot() >= deadline) {
        fail(EBUSY, "{} is at work on {}; try again later. One that died is waited for 5 minutes",
             purpose == Purpose::push ? "`ckptfs gc --remote`" : "a push", remote.url());
      }
      // Pushes give way, or each side could wait for the other.
      if (purpose == Purpose::push) remote.objects().remove(join_path(kLocksFolder, name_));
      std::this_thread::sleep_for(pause);
    }
    has_lapsed_ = false;
    renewer_.start(kRenewalPeriod, [this] {
      try {
        renew();
      } catch (const std::exception& error) {
        log_error(fmt::format("cannot renew the lock on {}: {}", remote_.url(), error.what()));
      }
      return kRenewalPeriod;
    });
  } catch (const Error& error) {
    // A write that was cancelled may have arrived all the same.
    release(error.code() == ECANCELED || (error.code() != EREMOTEIO && renewed_ != 0));
    throw;
  }
}

Lease::~Lease() {
  renewer_.stop();
  release(true);
}

void Lease::release(bool removes_lock) noexcept {
  const std::string key = join_path(kLocksFolder, name_);
  try {
    if (removes_lock) remote_.objects().remove(key);
  } catch (const std::exception& failure) {
    // Otherwise the next lease of this machine removes it, or it expires.
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error != nullptr && error->code() == ECANCELED) remote_.leave_lock(key);
  }
  lock_names().give_back(name_);
}

void Lease::renew() {
  const Time start = since_boot();
  remote_.objects().put(join_path(kLocksFolder, name_), bytes_of("ckptfs\n"));
  const Lock lock(mutex_);
  has_lapsed_ = has_lapsed_ || since_boot() - renewed_ > kHolderTrustsFor;
  renewed_ = start;
}

bool Lease::has_rival(Time asked) {
  const std::vector<ObjectInfo> locks = remote_.objects().list(kLocksFolder);
  const auto own = std::ranges::find(locks, name_, &ObjectInfo::name);
  if (own == locks.end()) {
    fail(ENOTSUP, "{} does not list what was just written to it, so it cannot be used safely",
         remote_.url());
  }
  // The remote stamped the lock between then and now, and S3 rounds that down to a second.
  const Time ahead = asked - own->modified - kSecond;
  remote_.clock_skew = ahead > 0 ? ahead : std::min<Time>(0, Os::real().now() - own->modified);
  bool found = false;
  for (const ObjectInfo& lock : locks) {
    const bool is_ours = lock.name.starts_with("push-") || lock.name.starts_with("gc-");
    if (!is_ours || !lock.name.ends_with(".lock")) continue;
    // Both times are the remote's, so the machines' clocks need not agree.
    if (own->modified - lock.modified > kRivalsRespectFor || lock_names().is_orphan(lock.name)) {
      remote_.objects().remove(join_path(kLocksFolder, lock.name));
    } else if (!lock.name.starts_with(word_for(purpose_))) {
      found = true;
    }
  }
  return found;
}

void Lease::require_held() {
  const Lock lock(mutex_);
  if (has_lapsed_ || since_boot() - renewed_ > kHolderTrustsFor) {
    fail(EREMOTEIO, "the lock on {} could not be renewed in time; run this again", remote_.url());
  }
}

}  // namespace ckptfs::remote
