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

bool shows_versions(const HttpResponse& response) {
  const std::string version = response.header("x-amz-version-id");
  return response.header("x-amz-delete-marker") == "true" ||
         (!version.empty() && version != "null");
}

bool blames_region(const Refusal& refusal, const std::string& region) {
  return !refusal.region.empty() && refusal.region != region &&
         (refusal.status / 100 == 3 || refusal.status == 400);
}

}  // namespace

Bucket::Bucket(std::string name, const Variables& variables, Patience patience)
    : name_(std::move(name)),
      patience_(patience),
      profile_(variables),
      most_attempts_(attempts_of(profile_)),
      is_region_a_guess_(chosen_region(profile_).empty()),
      route_{first_region(profile_), endpoint_for(profile_, name_, first_region(profile_))},
      credentials_(profile_, patience, cancelled_),
      http_(HttpOptions::of(profile_, route_.endpoint.origin(), patience)) {}

HttpResponse Bucket::request(const BucketRequest& request) {
  using Clock = std::chrono::steady_clock;
  const std::string hash = sha256_hex(request.body);
  Clock::time_point deadline;
  bool has_renewed = false;
  for (int failures = 0;;) {
    HttpResponse response;
    const Route route = current_route(response.failure);
    if (response.failure.empty()) response = attempt(request, route, hash);
    if (shows_versions(response)) has_shown_versions_ = true;
    std::string problem = response.failure;
    if (problem.empty() && response.status / 100 == 2) {
      if (request.check) problem = request.check(response);
      if (problem.empty()) return response;
    } else if (problem.empty()) {
      const Refusal refusal = Refusal::of(response, route.credentials);
      if (adopt_region(refusal, route)) continue;
      if (refusal.is_expiry()) {
        credentials_.discard(route.credentials);
        // Keys that come back the same are not worth another request.
        if (!std::exchange(has_renewed, true) &&
            current_route(problem).credentials != route.credentials) {
          continue;
        }
      }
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
  const Lock lock(mutex_);
  cancelled_ = true;
  cancelling_.notify_all();
}

Bucket::Route Bucket::current_route(std::string& problem) {
  Credentials credentials;
  try {
    credentials = credentials_.get();
  } catch (const Error& error) {
    if (error.code() != EREMOTEIO) throw;
    problem = error.what();
  }
  const Lock lock(mutex_);
  return {route_.region, route_.endpoint, std::move(credentials)};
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
  const Lock lock(mutex_);
  if (std::exchange(is_region_a_guess_, false)) {
    route_.region = refusal.region;
    route_.endpoint = endpoint_for(profile_, name_, refusal.region);
  }
  return route_.region != tried.region;
}

void Bucket::fail_refused(const BucketRequest& request, const Route& route,
                          const Refusal& refusal) {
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
  const CredentialSource source = credentials_.source();
  if (refusal.is_expiry()) {
    fail(EACCES, "the S3 credentials from {} have expired. {}", source.name, source.if_expired);
  }
  if (refusal.status == 401 || code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" ||
      code == "InvalidToken") {
    fail(EACCES, "{} refuses the credentials ({}); check {}", server, said, source.name);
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
  Lock lock(mutex_);
  const auto end =
      Condition::Clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(pause);
  while (!cancelled_ && cancelling_.wait_until(lock, end)) {
  }
  if (cancelled_) fail(ECANCELED, "the transfer was cancelled");
}

}  // namespace ckptfs::remote::s3
