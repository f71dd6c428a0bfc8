#include "remote/s3/issuers.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "base/error.h"
#include "base/text.h"
#include "remote/s3/answers.h"
#include "remote/s3/credential_process.h"
#include "remote/s3/endpoint.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr uint64_t kLargestIssuerAnswer = 256 * kKiB;

// ISO 8601, as in 2030-01-02T03:04:05.678+01:00. Without a zone it is UTC.
std::optional<time_t> parse_expiry(const std::string& text) {
  tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) rest = strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  rest += strspn(rest, ".0123456789");
  tm zone{};
  if (*rest != 0 && std::string_view(rest) != "UTC" && strptime(rest, "%z", &zone) == nullptr) {
    return std::nullopt;
  }
  return timegm(&parts) - zone.tm_gmtoff;
}

// `field` gives the text that an answer has under a name.
Credentials issued_by(std::string_view issuer, const std::function<std::string(const char*)>& field,
                      const char* token_field) {
  Credentials issued{field("AccessKeyId"), field("SecretAccessKey"), field(token_field)};
  if (issued.key_id.empty() || issued.secret.empty() || !issued.fits_in_headers()) {
    fail(EACCES, "{} gives no usable AccessKeyId, SecretAccessKey and {}", issuer, token_field);
  }
  if (const std::string expiry = field("Expiration"); !expiry.empty()) {
    issued.expiry = parse_expiry(expiry);
    if (!issued.expiry) fail(EACCES, "{} gives an Expiration that is no ISO 8601 time", issuer);
  }
  return issued;
}

// Without exceptions, since the parser's messages quote the text.
nlohmann::json issued_json(std::string_view issuer, std::string_view text) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, false);
  if (!json.is_object()) fail(EACCES, "{} gives no JSON object", issuer);
  return json;
}

Credentials issued_in_json(std::string_view issuer, const nlohmann::json& json,
                           const char* token_field) {
  const auto field = [&](const char* name) -> std::string {
    const auto found = json.find(name);
    if (found == json.end() || found->is_null()) return "";
    if (!found->is_string()) fail(EACCES, "the {} that {} gives is no string", name, issuer);
    return found->get<std::string>();
  };
  return issued_by(issuer, field, token_field);
}

std::string body_of_success(std::string_view service, const HttpResponse& response) {
  if (response.status == 200) return std::string(text_of(response.body.view()));
  fail(Refusal{.status = response.status}.may_pass() ? EREMOTEIO : EACCES,
       "{} answers {}; check that a role is attached", service, response.status);
}

// Read at each renewal, since the cluster replaces the file.
std::string token_in_file(const std::string& path) {
  try {
    std::string token(trimmed(read_small_file(path)));
    if (token.empty()) fail(EACCES, "{} is empty", path);
    return token;
  } catch (const Error& error) {
    // ENOENT would pass for a missing object.
    fail(EACCES, "no token to get S3 credentials with: {}", error.what());
  }
}

const std::string& as_header_value(const std::string& token, std::string_view service) {
  if (std::ranges::any_of(token, [](char c) { return c < ' ' || c > '~'; })) {
    fail(EACCES, "the token for {} holds a line break or a stray character", service);
  }
  return token;
}

}  // namespace

Credentials Issuers::from_process(const Profile& profile) const {
  const std::string issuer = "the credential_process of the AWS profile " + profile.name();
  const nlohmann::json json =
      issued_json(issuer, run_credential_process(profile, patience_.process, cancelled_));
  if (!json.contains("Version") || json["Version"] != 1) {
    fail(EACCES, "{} must give \"Version\": 1", issuer);
  }
  return issued_in_json(issuer, json, "SessionToken");
}

Credentials Issuers::from_container() const {
  constexpr std::string_view kService = "the container's credential service";
  HttpRequest request{.method = "GET", .url = container_credentials_url(settings_)};
  const std::string file = settings_.path_of({"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"});
  const std::string token = file.empty() ? settings_.first_of({"AWS_CONTAINER_AUTHORIZATION_TOKEN"})
                                         : token_in_file(file);
  if (!token.empty()) request.headers["authorization"] = as_header_value(token, kService);
  const std::string body =
      body_of_success(kService, ask(kService, request, is_container_host(request.url)));
  return issued_in_json(kService, issued_json(kService, body), "Token");
}

Credentials Issuers::from_instance() const {
  constexpr std::string_view kService = "the instance metadata service";
  const std::string base = instance_metadata_url(settings_);
  const HttpResponse session = ask(kService,
                                   {.method = "PUT",
                                    .url = base + "/latest/api/token",
                                    .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "300"}}},
                                   true);
  HttpRequest request{.method = "GET", .url = base + "/latest/meta-data/iam/security-credentials/"};
  // Version 1 of the service has no sessions.
  const bool is_old = session.status == 403 || session.status == 404 || session.status == 405;
  if (!is_old || settings_.is_on({"AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled"})) {
    const std::string token(trimmed(body_of_success(kService, session)));
    request.headers["x-aws-ec2-metadata-token"] = as_header_value(token, kService);
  }
  const std::string role = body_of_success(kService, ask(kService, request, true));
  request.url += encode_path(trimmed(role), "+=,@");
  const std::string body = body_of_success(kService, ask(kService, request, true));
  return issued_in_json(kService, issued_json(kService, body), "Token");
}

Credentials Issuers::assume_role(const Role& role, const Credentials& caller) const {
  return ask_sts(role, {{"Action", "AssumeRole"}, {"ExternalId", role.external_id}}, caller);
}

Credentials Issuers::assume_role_with_token(const Role& role, const std::string& token_file) const {
  const std::string token = token_in_file(token_file);
  // Without a key id the request goes unsigned, and the token is still masked in errors.
  return ask_sts(role, {{"Action", "AssumeRoleWithWebIdentity"}, {"WebIdentityToken", token}},
                 {.token = token});
}

HttpResponse Issuers::ask(std::string_view service, HttpRequest request, bool is_local) const {
  HttpOptions options = HttpOptions::of(settings_, request.url, patience_);
  // A proxy would see the secrets, and would reach its own machine's service.
  if (is_local) options.proxy.clear();
  request.wanted = {0, kLargestIssuerAnswer};
  HttpResponse response = HttpClient(std::move(options)).send(request, cancelled_);
  if (!response.failure.empty())
    fail(EREMOTEIO, "no answer from {}: {}", service, response.failure);
  return response;
}

Credentials Issuers::ask_sts(const Role& role, Query form, const Credentials& caller) const {
  form["Version"] = "2011-06-15";
  form["RoleArn"] = role.arn;
  form["RoleSessionName"] =
      role.session_name.empty() ? fmt::format("ckptfs-{}", time(nullptr)) : role.session_name;
  form["DurationSeconds"] = role.duration_seconds;
  std::erase_if(form, [](const auto& field) { return field.second.empty(); });
  const std::string body = encode_query(form);
  const Endpoint endpoint = sts_endpoint(settings_);
  const std::string service = "STS at " + endpoint.origin();
  const std::string path = endpoint.path.empty() ? "/" : endpoint.path;
  HttpRequest request{
      .method = "POST",
      .url = endpoint.origin() + path,
      .headers = {{"host", endpoint.host}, {"content-type", "application/x-www-form-urlencoded"}},
      .body = bytes_of(body)};
  if (!caller.key_id.empty()) {
    sign(
        {"POST", path, "", sha256_hex(request.body), first_region(settings_), time(nullptr), "sts"},
        caller, request.headers);
  }
  const HttpResponse response = ask(service, request, false);
  if (response.status != 200) {
    const Refusal refusal = Refusal::of(response, caller);
    fail(refusal.may_pass() ? EREMOTEIO : EACCES, "{} does not grant the role {} ({})", service,
         printable(role.arn), refusal.summary());
  }
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  const std::string result = form["Action"] + "Result";
  const pugi::xml_node keys =
      document.document_element().child(result.c_str()).child("Credentials");
  const auto field = [&](const char* name) { return std::string(trimmed(keys.child_value(name))); };
  return issued_by(service, field, "SessionToken");
}

}  // namespace ckptfs::remote::s3
