#include "remote/s3/s3_objects.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr uint64_t kLargestListingPage = 8 * kMiB;
// Twenty million objects, or 300 TB.
constexpr size_t kMostListingPages = 20'000;

// Empty if the answer holds the range. Throws if the object is too short for it.
std::string problem_with_range(const HttpResponse& response, Range range, const std::string& url) {
  const bool is_whole = response.body.size() == range.size();
  // A server may ignore Range and send everything, of which the client has kept this part.
  if (response.status == 200 && response.header("content-range").empty()) {
    if (is_whole) return "";
    if (!response.header("content-length").empty()) fail_damaged("{} is cut short", url);
    return "its answer is cut short";
  }
  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t total = UINT64_MAX;
  const int fields = sscanf(response.header("content-range").c_str(),
                            "bytes %" SCNu64 "-%" SCNu64 "/%" SCNu64, &first, &last, &total);
  if (total < range.end) fail_damaged("{} is cut short", url);
  if (response.status != 206 && range.begin != 0) return "it sends a range with the wrong status";
  if (fields < 2 || first != range.begin || last + 1 < range.end) return "it sends the wrong range";
  return is_whole ? "" : "its answer is cut short";
}

// A gateway or a login page may say 200 without having stored or removed anything.
std::string problem_with_change(const HttpResponse& response) {
  return response.body.size() == 0 || !response.header("etag").empty()
             ? ""
             : "its answer is not S3's; check AWS_ENDPOINT_URL";
}

class S3Objects final : public ObjectStore {
 public:
  S3Objects(const Address& address, Patience patience)
      : location_(Location::parse(address.url)),
        bucket_(location_.bucket, address.variables, patience) {}

  void put(const std::string& key, ByteView bytes) override {
    bucket_.request(
        {.method = "PUT",
         .key = whole_key(key),
         .headers = {{"content-type", "application/octet-stream"}, checksum_header(bytes)},
         .body = bytes,
         .check = problem_with_change});
  }

  Buffer get(const std::string& key, uint64_t size_limit) override {
    const auto check = [](const HttpResponse& answer) {
      return answer.status == 200 ? "" : "it sends a part for the whole";
    };
    HttpResponse response = bucket_.request(
        {.method = "GET", .key = whole_key(key), .wanted = {0, size_limit}, .check = check});
    if (response.has_more) fail_damaged("{} is too large", url_of(key));
    return std::move(response.body);
  }

  Buffer get_range(const std::string& key, Range range) override {
    if (range.size() == 0) return {};
    const auto check = [&](const HttpResponse& answer) {
      return problem_with_range(answer, range, url_of(key));
    };
    const std::string bytes = fmt::format("bytes={}-{}", range.begin, range.end - 1);
    HttpResponse response = bucket_.request({.method = "GET",
                                             .key = whole_key(key),
                                             .headers = {{"range", bytes}},
                                             .wanted = range,
                                             .check = check});
    return std::move(response.body);
  }

  std::vector<ObjectInfo> list(const std::string& folder) override {
    const std::string prefix = whole_key(folder) + "/";
    Query query{{"list-type", "2"}, {"prefix", prefix}, {"delimiter", "/"}};
    std::vector<ObjectInfo> objects;
    for (std::set<uint64_t> tokens;;) {
      ListingPage page = list_page(query, prefix);
      std::ranges::move(page.objects, std::back_inserter(objects));
      if (!page.has_more) return objects;
      if (page.token.empty() || !tokens.insert(hash64(page.token)).second ||
          tokens.size() > kMostListingPages) {
        fail(EREMOTEIO, "the listing of {} does not advance; the server must offer ListObjectsV2",
             url_of(folder));
      }
      query["continuation-token"] = page.token;
    }
  }

  void remove(const std::string& key) override {
    try {
      bucket_.request({.method = "DELETE", .key = whole_key(key), .check = problem_with_change});
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
    }
  }

  bool keeps_removed_objects() override {
    std::optional<bool> is_versioned;
    try {
      const HttpResponse answer = bucket_.request({.method = "GET", .query = {{"versioning", ""}}});
      is_versioned = parse_versioning(answer.body.view());
    } catch (const Error& error) {
      // Asking takes a permission of its own, and not every server knows the question.
      if (error.code() == ECANCELED) throw;
    }
    return is_versioned.value_or(bucket_.has_shown_versions());
  }

  void cancel() override { bucket_.cancel(); }
  void resume() override { bucket_.resume(); }

 private:
  std::string whole_key(const std::string& key) const { return join_path(location_.prefix, key); }
  std::string url_of(const std::string& key) const { return join_path(location_.url(), key); }

  ListingPage list_page(const Query& query, const std::string& prefix) {
    std::optional<ListingPage> page;
    const auto check = [&](const HttpResponse& answer) {
      page = answer.has_more ? std::nullopt : ListingPage::parse(answer.body.view(), prefix);
      return page ? "" : "its answer is no S3 listing; check AWS_ENDPOINT_URL";
    };
    bucket_.request(
        {.method = "GET", .query = query, .wanted = {0, kLargestListingPage}, .check = check});
    return std::move(*page);
  }

  const Location location_;
  Bucket bucket_;
};

}  // namespace

std::unique_ptr<ObjectStore> open_objects(const Address& address, Patience patience) {
  return std::make_unique<S3Objects>(address, patience);
}

}  // namespace ckptfs::remote::s3
