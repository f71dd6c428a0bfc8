#pragma once

#include <functional>

#include "remote/s3/answers.h"
#include "remote/s3/credential_cache.h"
#include "remote/s3/endpoint.h"

namespace ckptfs::remote::s3 {

struct BucketRequest {
  std::string method;
  std::string key;  // whole, or empty for the bucket itself
  Query query;
  Headers headers;
  ByteView body;
  Range wanted{0, 64 * kKiB};
  // Returns what is wrong with an answer that claims success, if anything. It is then tried again.
  std::function<std::string(const HttpResponse&)> check;
};

// Signed requests to one bucket, with retries. Credentials follow their files. Endpoints do
// not, so that a half-written file cannot send data elsewhere. Thread-safe.
class Bucket {
 public:
  Bucket(std::string name, const Variables& variables, Patience patience);

  // Returns only a success, and otherwise throws as ObjectStore says.
  HttpResponse request(const BucketRequest& request);
  void cancel();
  void resume() { cancelled_ = false; }
  // Whether an answer so far has named a version or a delete marker.
  bool has_shown_versions() const { return has_shown_versions_; }

 private:
  struct Route {
    std::string region;
    Endpoint endpoint;
    Credentials credentials;
  };

  // Sets `problem` if there are no credentials now, but trying again may help.
  Route current_route(std::string& problem);
  HttpResponse attempt(const BucketRequest& request, const Route& route, std::string_view hash);
  bool adopt_region(const Refusal& refusal, const Route& tried);
  [[noreturn]] void fail_refused(const BucketRequest& request, const Route& route,
                                 const Refusal& refusal);
  void pause_after(int failures);

  const std::string name_;
  const Patience patience_;
  const Profile profile_;
  const int most_attempts_;

  Mutex mutex_;
  Condition cancelling_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> has_shown_versions_ = false;
  bool is_region_a_guess_ GUARDED_BY(mutex_) = false;
  Route route_ GUARDED_BY(mutex_);  // without credentials
  CredentialCache credentials_;
  HttpClient http_;
};

}  // namespace ckptfs::remote::s3
