#pragma once

// The XML that an S3 server answers with. None of it is trusted.

#include <optional>

#include "remote/objects/object_store.h"
#include "remote/s3/http.h"

namespace ckptfs::remote::s3 {

struct ListingPage {
  std::vector<ObjectInfo> objects;
  bool has_more = false;
  std::string token;  // for the next page

  // Nothing unless `xml` is a whole listing of keys under `prefix`, which the names leave out.
  static std::optional<ListingPage> parse(ByteView xml, std::string_view prefix);
};

// Whether versioning is enabled or suspended. Nothing unless `xml` answers GetBucketVersioning.
std::optional<bool> parse_versioning(ByteView xml);

// An answer of S3 or STS that is not a success. Its texts are printable, short and free of the
// credentials.
struct Refusal {
  long status = 0;
  std::string code;
  std::string message;
  std::string region;  // the bucket's, if the server names it

  static Refusal of(const HttpResponse& response, const Credentials& credentials);
  bool may_pass() const;
  bool is_expiry() const { return code == "ExpiredToken" || code == "TokenRefreshRequired"; }
  // "403 AccessDenied: Access Denied"
  std::string summary() const;
};

}  // namespace ckptfs::remote::s3
