#pragma once

#include <atomic>
#include <chrono>

#include "base/mutex.h"
#include "base/range_set.h"
#include "remote/s3/profile.h"
#include "remote/s3/signature.h"

namespace ckptfs::remote::s3 {

struct Patience {
  std::chrono::milliseconds first_pause{100};  // doubled after each failure
  std::chrono::seconds stall{20};
  std::chrono::milliseconds process{30'000};  // for a credential_process
};

struct HttpOptions {
  std::string ca_bundle;  // empty for the system's
  std::string proxy;      // may hold a password
  std::string no_proxy;
  std::chrono::seconds stall{};  // how long a transfer may stand still

  static HttpOptions of(const Profile& profile, std::string_view url, Patience patience);
};

struct HttpRequest {
  std::string method;
  std::string url;
  Headers headers;
  ByteView body;
  // What to keep of an answer with status 200. The transfer is dropped beyond it.
  Range wanted;
};

struct HttpResponse {
  std::string failure;  // why no whole answer came, in which case trying again may help
  long status = 0;
  Headers headers;
  Buffer body;
  bool has_more = false;  // than was kept

  std::string header(std::string_view name) const;
};

// Single attempts, over connections that it keeps for the next. It verifies TLS, follows no
// redirect and takes nothing from the environment. Thread-safe.
class HttpClient {
 public:
  explicit HttpClient(HttpOptions options);
  ~HttpClient();

  // Throws ECANCELED soon after `cancelled` is set, and throws for a failure that will not pass.
  HttpResponse send(const HttpRequest& request, const std::atomic<bool>& cancelled);

 private:
  class Connection;

  const HttpOptions options_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs::remote::s3
