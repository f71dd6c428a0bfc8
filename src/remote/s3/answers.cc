#include "remote/s3/answers.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <pugixml.hpp>

#include "base/text.h"
#include "remote/s3/endpoint.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr size_t kLongestServerText = 200;
constexpr time_t kLatestListedSecond = INT64_MAX / kSecond;

std::optional<ObjectInfo> listed_object(pugi::xml_node node, std::string_view prefix) {
  const std::string_view key = node.child_value("Key");
  const std::string_view size = node.child_value("Size");
  ObjectInfo object;
  tm parts{};
  if (!key.starts_with(prefix) ||
      std::from_chars(size.data(), size.data() + size.size(), object.size).ec != std::errc() ||
      strptime(node.child_value("LastModified"), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) {
    return std::nullopt;
  }
  object.name = key.substr(prefix.size());
  object.modified = std::clamp<time_t>(timegm(&parts), 0, kLatestListedSecond) * kSecond;
  return object;
}

// Servers quote the request in some messages.
std::string safe_server_text(std::string text, const Credentials& credentials) {
  constexpr std::string_view kMask = "***";
  for (const std::string& secret : {credentials.token, credentials.secret, credentials.key_id}) {
    if (secret.empty()) continue;
    for (size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += kMask.size()) {
      text.replace(at, secret.size(), kMask);
    }
  }
  if (text.ends_with('.')) text.pop_back();
  return printable(text.substr(0, kLongestServerText));
}

}  // namespace

std::optional<ListingPage> ListingPage::parse(ByteView xml, std::string_view prefix) {
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return std::nullopt;
  const pugi::xml_node root = document.child("ListBucketResult");
  if (root.empty()) return std::nullopt;
  ListingPage page{.token = root.child_value("NextContinuationToken")};
  page.has_more = root.child("IsTruncated").text().as_bool(!page.token.empty());
  for (const pugi::xml_node node : root.children("Contents")) {
    std::optional<ObjectInfo> object = listed_object(node, prefix);
    if (!object) return std::nullopt;
    // Some tools mark a folder with an object of its own name.
    if (object->name.empty() || object->name.find('/') != std::string::npos) continue;
    page.objects.push_back(std::move(*object));
  }
  return page;
}

std::optional<bool> parse_versioning(ByteView xml) {
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return std::nullopt;
  const pugi::xml_node root = document.document_element();
  // Some servers name it after the request.
  if (std::string_view(root.name()).find("Versioning") == std::string_view::npos)
    return std::nullopt;
  const std::string_view status = root.child_value("Status");
  return status == "Enabled" || status == "Suspended";
}

Refusal Refusal::of(const HttpResponse& response, const Credentials& credentials) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  pugi::xml_node root = document.child("Error");
  if (root.empty()) root = document.child("ErrorResponse").child("Error");
  Refusal refusal{.status = response.status,
                  .code = root.child_value("Code"),
                  .message = safe_server_text(root.child_value("Message"), credentials),
                  .region = response.header("x-amz-bucket-region")};
  // Not masked: a short key, as test servers have, could be part of a code that matters.
  if (!std::ranges::all_of(refusal.code, [](uint8_t c) { return std::isalnum(c) != 0; })) {
    refusal.code.clear();
  }
  refusal.code = refusal.code.substr(0, kLongestServerText);
  if (refusal.region.empty()) refusal.region = root.child_value("Region");
  if (!is_region_name(refusal.region)) refusal.region.clear();
  return refusal;
}

bool Refusal::may_pass() const {
  for (const char* passing :
       {"SlowDown", "RequestTimeout", "InternalError", "OperationAborted", "IncompleteBody",
        "BadDigest", "XAmzContentSHA256Mismatch", "Throttling", "IDPCommunicationError"}) {
    if (code == passing) return true;
  }
  return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 507);
}

std::string Refusal::summary() const {
  return fmt::format("{}{}{}{}{}", status, code.empty() ? "" : " ", code,
                     message.empty() ? "" : ": ", message);
}

}  // namespace ckptfs::remote::s3
