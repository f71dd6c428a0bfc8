#pragma once

#include "base/background.h"
#include "remote/remote.h"

namespace ckptfs::remote {

// Longer than the lease of a collector that has died.
inline constexpr Time kPushPatience = 360 * kSecond;

// Keeps pushes and collections apart, on any number of machines. Each writes a lock object and then
// lists the others', so at least one of two sees the other. Thread-safe. It borrows the remote.
class Lease {
 public:
  enum class Purpose : uint8_t { push, collect };

  // Waits for leases of the other purpose to end, and throws EBUSY after `patience`.
  Lease(Remote& remote, Purpose purpose, Time patience);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // Throws if it has once gone unrenewed for so long that others may be about to disregard it.
  void require_held();

 private:
  void renew();
  // `asked` is this machine's time just before the lock was written.
  bool has_rival(Time asked);

  void release(bool removes_lock) noexcept;

  Remote& remote_;
  const Purpose purpose_;
  const std::string name_;

  Mutex mutex_;
  bool has_lapsed_ GUARDED_BY(mutex_) = false;
  Time renewed_ GUARDED_BY(mutex_) = 0;
  RepeatingTask renewer_;
};

}  // namespace ckptfs::remote
