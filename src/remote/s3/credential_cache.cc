#include "remote/s3/credential_cache.h"

#include <algorithm>
#include <limits>

namespace ckptfs::remote::s3 {
namespace {

constexpr time_t kRenewalLeadSeconds = 900;
constexpr time_t kSecondsBetweenFailedRenewals = 10;
constexpr std::chrono::milliseconds kRenewalCancelCheck{50};

// Short-lived ones are renewed at half their life.
time_t time_to_renew(const Credentials& credentials) {
  if (!credentials.expiry) return std::numeric_limits<time_t>::max();
  const time_t now = time(nullptr);
  const time_t life = *credentials.expiry - now;
  return now + std::max({life - kRenewalLeadSeconds, life / 2, time_t{1}});
}

}  // namespace

CredentialCache::CredentialCache(const Profile& settings, Patience patience,
                                 const std::atomic<bool>& cancelled)
    : variables_(settings.variables()),
      cancelled_(cancelled),
      issuers_(settings, patience, cancelled),
      stamp_(Profile::stamp_of_files(variables_)),
      source_(CredentialSource::of(Profile(variables_))) {}

Credentials CredentialCache::get() {
  follow_files();
  Lock lock(mutex_);
  if (current_ && time(nullptr) < renew_at_) return *current_;
  if (is_renewing_ && is_usable()) return *current_;
  for (const uint64_t before = renewals_; renewals_ == before || (!current_ && !failure_);) {
    if (cancelled_) fail(ECANCELED, "the transfer was cancelled");
    if (is_renewing_) {
      renewed_.wait_until(lock, Condition::Clock::now() + kRenewalCancelCheck);
    } else {
      is_renewing_ = true;
      lock.unlock();
      renew();
      lock.lock();
    }
  }
  if (failure_ && !is_usable()) throw Error(*failure_);
  return *current_;
}

void CredentialCache::discard(const Credentials& expired) {
  const Lock lock(mutex_);
  if (current_ == expired) current_.reset();
}

CredentialSource CredentialCache::source() {
  const Lock lock(mutex_);
  return source_;
}

void CredentialCache::follow_files() {
  const std::string stamp = Profile::stamp_of_files(variables_);
  if (const Lock lock(mutex_); stamp == stamp_) return;
  try {
    CredentialSource source = CredentialSource::of(Profile(variables_));
    const Lock lock(mutex_);
    if (stamp == std::exchange(stamp_, stamp)) return;
    source_ = std::move(source);
    renew_at_ = 0;
  } catch (const Error&) {
    return;  // The file may be in mid-rewrite, and the old source may still work.
  }
}

void CredentialCache::renew() {
  std::string stamp;
  std::optional<Credentials> fresh;
  std::optional<Error> failure;
  try {
    Lock lock(mutex_);
    stamp = stamp_;
    const auto fetch = source_.fetch;
    lock.unlock();
    fresh = fetch(issuers_);
  } catch (const std::exception& error) {
    failure = error_from(error);
  }
  const Lock lock(mutex_);
  renew_at_ = fresh ? time_to_renew(*fresh) : time(nullptr) + kSecondsBetweenFailedRenewals;
  if (fresh) {
    current_ = std::move(fresh);
  } else if (current_ && current_->expiry) {
    renew_at_ = std::min(renew_at_, *current_->expiry);
  }
  if (stamp != stamp_) renew_at_ = 0;  // The source has changed meanwhile.
  failure_ = std::move(failure);
  is_renewing_ = false;
  ++renewals_;
  renewed_.notify_all();
}

bool CredentialCache::is_usable() const {
  return current_ && (!current_->expiry || time(nullptr) < *current_->expiry);
}

}  // namespace ckptfs::remote::s3
