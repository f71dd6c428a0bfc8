#pragma once

#include <condition_variable>

#include "remote/remote.h"

namespace ckptfs::remote {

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
  bool has_rival();
  void keep_renewing();
  void release(bool removes_lock) noexcept;

  Remote& remote_;
  const Purpose purpose_;
  const std::string name_;

  std::mutex mutex_;
  std::condition_variable ending_;
  bool is_ending_ = false;
  bool has_lapsed_ = false;
  Time renewed_ = 0;
  std::thread renewer_;
};

}  // namespace ckptfs::remote
