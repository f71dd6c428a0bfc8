#include "remote/s3/bucket.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr int kDefaultAttempts = 8;
constexpr int kMostDoublings = 6;
// No attempt starts later than this after the first failure. Leases count on the limit.
constexpr std::chrono::seconds kRetryWindowPerAttempt{2};
constexpr std::chrono::seconds kLongestRetryWindow{90};

int attempts_of(const Profile& profile) {
  const std::string text = profile.first_of({"AWS_MAX_ATTEMPTS", "max_attempts"});
  if (text.empty()) return kDefaultAttempts;
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1) {
    fail(EINVAL, "AWS_MAX_ATTEMPTS must be a number from 1 up, and not {}", printable(text));
  }
  return count;
}

std::string chosen_region(const Profile& profile) {
  return profile.first_of({"AWS_REGION", "AWS_DEFAULT_REGION", "region"});
}

std::string first_region(const Profile& profile) {
  const std::string region = chosen_region(profile);
  return region.empty() ? "us-east-1" : region;
}

HttpOptions http_options_for(const Profile& profile, const Endpoint& endpoint, Patience patience) {
  const bool is_tls = endpoint.scheme == "https";
  return {
      .ca_bundle = profile.first_of({"AWS_CA_BUNDLE", "ca_bundle"}),
      .proxy = profile.first_of({is_tls ? "https_proxy" : "http_proxy",
                                 is_tls ? "HTTPS_PROXY" : "HTTP_PROXY", "all_proxy", "ALL_PROXY"}),
      .no_proxy = profile.first_of({"no_proxy", "NO_PROXY"}),
      .stall = patience.stall};
}

bool blames_region(const Refusal& refusal, const std::string& region) {
  return !refusal.region.empty() && refusal.region != region &&
         (refusal.status / 100 == 3 || refusal.status == 400);
}

}  // namespace

Bucket::Bucket(std::string name, const Variables& variables, Patience patience)
    : name_(std::move(name)),
      variables_(variables),
      patience_(patience),
      stamp_(Profile::stamp_of_files(variables)),
      profile_(variables),
      most_attempts_(attempts_of(profile_)),
      is_region_a_guess_(chosen_region(profile_).empty()),
      route_{first_region(profile_), endpoint_for(profile_, name_, first_region(profile_)),
             profile_.credentials()},
      http_(http_options_for(profile_, route_.endpoint, patience)) {}

HttpResponse Bucket::request(const BucketRequest& request) {
  using Clock = std::chrono::steady_clock;
  const std::string hash = sha256_hex(request.body);
  Clock::time_point deadline;
  for (int failures = 0;;) {
    const Route route = current_route();
    HttpResponse response = attempt(request, route, hash);
    std::string problem = response.failure;
    if (problem.empty() && response.status / 100 == 2) {
      if (request.check) problem = request.check(response);
      if (problem.empty()) return response;
    } else if (problem.empty()) {
      const Refusal refusal = Refusal::of(response, route.credentials);
      if (adopt_region(refusal, route)) continue;
      if (!refusal.may_pass()) fail_refused(request, route, refusal);
      problem = "it answers " + refusal.summary();
    }
    if (++failures == 1) {
      deadline =
          Clock::now() + std::min(most_attempts_ * kRetryWindowPerAttempt, kLongestRetryWindow);
    }
    if (failures >= most_attempts_ || Clock::now() >= deadline) {
      fail(EREMOTEIO, "cannot reach s3://{} at {}: {}", name_, route.endpoint.origin(), problem);
    }
    pause_after(failures);
  }
}

void Bucket::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  cancelling_.notify_all();
}

Bucket::Route Bucket::current_route() {
  const std::string stamp = Profile::stamp_of_files(variables_);
  const std::lock_guard lock(mutex_);
  try {
    if (stamp != stamp_) route_.credentials = Profile(variables_).credentials();
    stamp_ = stamp;
  } catch (const Error&) {
    return route_;  // The file may be in mid-rewrite, and the old keys may still work.
  }
  return route_;
}

HttpResponse Bucket::attempt(const BucketRequest& request, const Route& route,
                             std::string_view hash) {
  std::string path = route.endpoint.path;
  if (path.empty() || !request.key.empty()) path += "/" + encode_path(request.key);
  const std::string query = encode_query(request.query);
  HttpRequest http{.method = request.method,
                   .url = route.endpoint.origin() + path + (query.empty() ? "" : "?") + query,
                   .headers = request.headers,
                   .body = request.body,
                   .wanted = request.wanted};
  http.headers["host"] = route.endpoint.host;
  if (!route.credentials.key_id.empty()) {
    sign({request.method, path, query, hash, route.region, time(nullptr)}, route.credentials,
         http.headers);
  }
  return http_.send(http, cancelled_);
}

// With no region chosen, the server may correct the guess once.
bool Bucket::adopt_region(const Refusal& refusal, const Route& tried) {
  if (!blames_region(refusal, tried.region)) return false;
  const std::lock_guard lock(mutex_);
  if (std::exchange(is_region_a_guess_, false)) {
    route_.region = refusal.region;
    route_.endpoint = endpoint_for(profile_, name_, refusal.region);
  }
  return route_.region != tried.region;
}

void Bucket::fail_refused(const BucketRequest& request, const Route& route,
                          const Refusal& refusal) const {
  const std::string server = route.endpoint.origin();
  const std::string object = std::string(kScheme) + join_path(name_, request.key);
  const std::string& code = refusal.code;
  const std::string said = refusal.summary();
  // A bare 404 may come from a gateway that has lost its server, and proves nothing missing.
  if (code == "NoSuchKey") fail(ENOENT, "{} does not exist", object);
  if (refusal.status == 416) fail_damaged("{} is cut short", object);
  if (code == "NoSuchBucket") {
    fail(ENXIO, "{} has no bucket {}; check the name, or create it first", server, name_);
  }
  if (blames_region(refusal, route.region)) {
    fail(EINVAL, "the bucket {0} is in the region {1}, not {2}; set AWS_REGION={1}", name_,
         refusal.region, route.region);
  }
  if (code == "RequestTimeTooSkewed") {
    fail(EACCES, "this machine's clock is too far from that of {}; set the time", server);
  }
  if (code == "ExpiredToken" || code == "TokenRefreshRequired") {
    fail(EACCES, "the S3 credentials have expired. Renew them; a mount rereads ~/.aws/credentials");
  }
  if (refusal.status == 401 || code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" ||
      code == "InvalidToken") {
    fail(EACCES,
         "{} refuses the credentials ({}); check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
         "AWS_SESSION_TOKEN, or the profile",
         server, said);
  }
  if (code == "InvalidObjectState") fail(EACCES, "{} is archived; restore it first", object);
  if (refusal.status == 403) {
    fail(EACCES,
         "{} may not {} {} ({}); reading takes s3:ListBucket and s3:GetObject, and push "
         "and gc also s3:PutObject and s3:DeleteObject",
         route.credentials.key_id.empty() ? "an unsigned request" : "these credentials",
         request.key.empty() ? "list" : lower_case(request.method), object, said);
  }
  if (refusal.status == 507) fail(EREMOTEIO, "{} is out of space ({})", server, said);
  fail(EREMOTEIO, "{} answers {} for {}; check AWS_ENDPOINT_URL and AWS_REGION", server, said,
       object);
}

void Bucket::pause_after(int failures) {
  const auto longest = patience_.first_pause * (1 << std::min(failures - 1, kMostDoublings));
  std::random_device random;
  const auto pause = longest * std::uniform_real_distribution(0.5, 1.0)(random);
  std::unique_lock lock(mutex_);
  if (cancelling_.wait_for(lock, pause, [this] { return cancelled_.load(); })) {
    fail(ECANCELED, "the transfer was cancelled");
  }
}

}  // namespace ckptfs::remote::s3
