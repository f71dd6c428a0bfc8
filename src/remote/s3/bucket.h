#pragma once

#include <condition_variable>
#include <functional>

#include "remote/s3/answers.h"
#include "remote/s3/endpoint.h"

namespace ckptfs::remote::s3 {

struct Patience {
  std::chrono::milliseconds first_pause{100};  // doubled after each failure
  std::chrono::seconds stall{20};
};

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

// Signed requests to one bucket, with retries. Credentials follow their files. The endpoint does
// not, so that a half-written file cannot send data elsewhere. Thread-safe.
class Bucket {
 public:
  Bucket(std::string name, const Variables& variables, Patience patience);

  // Returns only a success, and otherwise throws as ObjectStore says.
  HttpResponse request(const BucketRequest& request);
  void cancel();
  void resume() { cancelled_ = false; }

 private:
  struct Route {
    std::string region;
    Endpoint endpoint;
    Credentials credentials;
  };

  Route current_route();
  HttpResponse attempt(const BucketRequest& request, const Route& route, std::string_view hash);
  bool adopt_region(const Refusal& refusal, const Route& tried);
  [[noreturn]] void fail_refused(const BucketRequest& request, const Route& route,
                                 const Refusal& refusal) const;
  void pause_after(int failures);

  const std::string name_;
  const Variables variables_;
  const Patience patience_;
  std::string stamp_;  // of the files, taken before they were read
  const Profile profile_;
  const int most_attempts_;

  std::mutex mutex_;
  std::condition_variable cancelling_;
  std::atomic<bool> cancelled_ = false;
  bool is_region_a_guess_ = false;
  Route route_;
  HttpClient http_;
};

}  // namespace ckptfs::remote::s3
