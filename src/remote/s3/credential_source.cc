#include "remote/s3/credential_source.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "remote/s3/endpoint.h"

namespace ckptfs::remote::s3 {
namespace {

using MaybeSource = std::optional<CredentialSource>;

constexpr const char* kIfIssuedExpired = "New ones were no better; check it, and the clock";

CredentialSource fixed_keys(const Credentials& keys, std::string name, std::string if_expired) {
  if (!keys.fits_in_headers()) {
    fail(EACCES, "the S3 access key id or session token holds a space or a stray character");
  }
  return {[keys](const Issuers&) { return keys; }, std::move(name), std::move(if_expired)};
}

MaybeSource keys_in_variables(const Profile& profile) {
  const Credentials keys{profile.first_of({"AWS_ACCESS_KEY_ID"}),
                         profile.first_of({"AWS_SECRET_ACCESS_KEY"}),
                         profile.first_of({"AWS_SESSION_TOKEN"})};
  if (keys.key_id.empty() != keys.secret.empty()) {
    fail(EACCES, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
  }
  if (keys.key_id.empty()) return std::nullopt;
  return fixed_keys(keys, "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN",
                    "Export new ones and run the command again. A mount cannot see new variables: "
                    "unmount it and mount it again, or run `ckptfs push` with the new ones");
}

MaybeSource keys_in_profile(const Profile& profile) {
  const Credentials keys{profile.first_of({"aws_access_key_id"}),
                         profile.first_of({"aws_secret_access_key"}),
                         profile.first_of({"aws_session_token"})};
  if (keys.key_id.empty() != keys.secret.empty()) {
    fail(EACCES, "the AWS profile {} needs both aws_access_key_id and aws_secret_access_key",
         profile.name());
  }
  if (keys.key_id.empty()) return std::nullopt;
  return fixed_keys(keys, "the AWS profile " + profile.name(),
                    fmt::format("Put new ones under [{}] in {}, which a mount rereads",
                                profile.name(), profile.credentials_path()));
}

MaybeSource container_role(const Profile& profile) {
  if (container_credentials_url(profile).empty()) return std::nullopt;
  return CredentialSource{&Issuers::from_container, "the container's role", kIfIssuedExpired};
}

MaybeSource instance_role(const Profile& profile) {
  if (profile.is_on({"AWS_EC2_METADATA_DISABLED"})) {
    fail(EACCES,
         "no S3 credentials: the settings ask for the instance's role, but "
         "AWS_EC2_METADATA_DISABLED forbids it");
  }
  return CredentialSource{&Issuers::from_instance, "the instance's role", kIfIssuedExpired};
}

CredentialSource named_source(const Profile& profile) {
  const std::string name = lower_case(profile.first_of({"credential_source"}));
  MaybeSource source;
  if (name == "environment") {
    source = keys_in_variables(profile);
  } else if (name == "ecscontainer") {
    source = container_role(profile);
  } else if (name == "ec2instancemetadata") {
    source = instance_role(profile);
  } else {
    fail(EINVAL, "credential_source must be Environment, EcsContainer or Ec2InstanceMetadata");
  }
  if (!source) {
    fail(EACCES, "no S3 credentials: the variables for the credential_source of {} are not set",
         profile.name());
  }
  return *source;
}

// The variables count only for the chosen profile, and not for its source_profile.
MaybeSource web_identity(const Profile& profile, bool heeds_variables) {
  const auto variable = [&](const char* name) { return heeds_variables ? name : ""; };
  const std::string file =
      profile.path_of({variable("AWS_WEB_IDENTITY_TOKEN_FILE"), "web_identity_token_file"});
  if (file.empty()) return std::nullopt;
  const Role role{
      .arn = profile.first_of({variable("AWS_ROLE_ARN"), "role_arn"}),
      .session_name = profile.first_of({variable("AWS_ROLE_SESSION_NAME"), "role_session_name"}),
      .duration_seconds = profile.first_of({"duration_seconds"})};
  if (role.arn.empty()) fail(EINVAL, "a web identity token needs a role; set AWS_ROLE_ARN");
  return CredentialSource{
      [=](const Issuers& issuers) { return issuers.assume_role_with_token(role, file); },
      "the role " + printable(role.arn), kIfIssuedExpired};
}

// What a profile gives without another's help.
MaybeSource own_source(const Profile& profile, bool heeds_variables) {
  if (MaybeSource source = web_identity(profile, heeds_variables)) return source;
  if (!profile.has_keys_in_credentials_file() &&
      !profile.first_of({"credential_process"}).empty()) {
    return CredentialSource{[=](const Issuers& issuers) { return issuers.from_process(profile); },
                            "the credential_process of the AWS profile " + profile.name(),
                            kIfIssuedExpired};
  }
  if (MaybeSource source = keys_in_profile(profile)) return source;
  if (!profile.first_of({"sso_session", "sso_start_url", "login_session"}).empty()) {
    fail(EACCES,
         "the AWS profile {0} uses SSO or a login, which takes the AWS CLI. Use another profile "
         "with `credential_process = aws configure export-credentials --profile {0}`",
         profile.name());
  }
  if (!profile.first_of({"credential_source"}).empty()) return named_source(profile);
  return std::nullopt;
}

bool assumes_role(const Profile& profile) {
  return !profile.first_of({"role_arn"}).empty() &&
         profile.first_of({"web_identity_token_file"}).empty();
}

CredentialSource assumed_role(const Profile& profile, std::set<std::string> visited);

CredentialSource caller_for_role(const Profile& profile, std::set<std::string> visited) {
  const bool has_named_source = !profile.first_of({"credential_source"}).empty();
  if (has_named_source != profile.first_of({"source_profile"}).empty()) {
    fail(EINVAL,
         "the role_arn of the AWS profile {} needs either source_profile or "
         "credential_source",
         profile.name());
  }
  if (has_named_source) return named_source(profile);
  if (!visited.insert(profile.name()).second) {
    fail(EINVAL, "source_profile leads in a circle from the AWS profile {}", profile.name());
  }
  const Profile source = profile.source();
  // Keys end the chain, so a profile may be its own source.
  if (assumes_role(source) && !keys_in_profile(source)) {
    return assumed_role(source, std::move(visited));
  }
  if (MaybeSource own = own_source(source, false)) return *own;
  fail(EACCES, "no S3 credentials: the source_profile {} has none", source.name());
}

CredentialSource assumed_role(const Profile& profile, std::set<std::string> visited) {
  if (!profile.first_of({"mfa_serial"}).empty()) {
    fail(EACCES,
         "the AWS profile {} needs an MFA code, which ckptfs cannot ask for; `aws configure "
         "export-credentials --format env` prints keys",
         profile.name());
  }
  const Role role{profile.first_of({"role_arn"}), profile.first_of({"role_session_name"}),
                  profile.first_of({"external_id"}), profile.first_of({"duration_seconds"})};
  const CredentialSource caller = caller_for_role(profile, std::move(visited));
  return {[=](const Issuers& issuers) { return issuers.assume_role(role, caller.fetch(issuers)); },
          "the role " + printable(role.arn), kIfIssuedExpired};
}

}  // namespace

CredentialSource CredentialSource::of(const Profile& profile) {
  if (profile.is_on({"AWS_NO_SIGN_REQUEST"}))
    return fixed_keys({}, "AWS_NO_SIGN_REQUEST", "Unset it");
  MaybeSource source = keys_in_variables(profile);
  if (!source && assumes_role(profile)) source = assumed_role(profile, {});
  if (!source) source = own_source(profile, true);
  if (!source) source = container_role(profile);
  const std::string metadata =
      profile.first_of({"AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint"});
  if (!source && !metadata.empty()) source = instance_role(profile);
  if (source) return *source;
  fail(EACCES,
       "no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put both keys "
       "under [{}] in {}. For an EC2 instance's role, put `credential_source = "
       "Ec2InstanceMetadata` there. For a public bucket, set AWS_NO_SIGN_REQUEST=yes",
       profile.name(), profile.credentials_path());
}

}  // namespace ckptfs::remote::s3
