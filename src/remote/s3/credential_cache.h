#pragma once

#include "base/error.h"
#include "remote/s3/credential_source.h"

namespace ckptfs::remote::s3 {

// Credentials that are renewed before they expire, and when the AWS files change. One thread renews
// at a time, with no lock held, while the others go on with the old ones. Thread-safe.
class CredentialCache {
 public:
  // Makes no request. Throws as CredentialSource::of(). `settings` and `cancelled` must outlive it.
  CredentialCache(const Profile& settings, Patience patience, const std::atomic<bool>& cancelled);

  // Throws as Issuers does, but only if there are none left that work.
  Credentials get();
  // The server says that these have expired, so get() must not hand them out without renewing.
  void discard(const Credentials& expired);
  // Where they come from, for messages.
  CredentialSource source();

 private:
  void follow_files();
  // For the thread that has set `is_renewing_`.
  void renew();
  bool is_usable() const REQUIRES(mutex_);

  const Variables& variables_;
  const std::atomic<bool>& cancelled_;
  const Issuers issuers_;

  Mutex mutex_;
  Condition renewed_;
  std::string stamp_ GUARDED_BY(mutex_);  // of the files, taken before they were read
  CredentialSource source_ GUARDED_BY(mutex_);
  std::optional<Credentials> current_ GUARDED_BY(mutex_);
  time_t renew_at_ GUARDED_BY(mutex_) = 0;
  bool is_renewing_ GUARDED_BY(mutex_) = false;
  uint64_t renewals_ GUARDED_BY(mutex_) = 0;         // that have ended, well or not
  std::optional<Error> failure_ GUARDED_BY(mutex_);  // of the last one
};

}  // namespace ckptfs::remote::s3
