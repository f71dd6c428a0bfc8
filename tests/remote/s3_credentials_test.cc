// Temporary credentials, from a program and from scripted services on loopback.

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "remote/s3/s3_objects.h"
#include "scripted_server.h"
#include "support/files.h"

namespace ckptfs::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class S3Credentials : public testing::Test {
 protected:
  using Server = ScriptedServer;

  S3Credentials() { bucket_.script({Server::answer(200)}); }

  // With an offset, so that a parser that drops it is wrong by hours.
  static std::string in_seconds(time_t seconds) {
    const time_t then = time(nullptr) + seconds + 7200;
    tm parts{};
    std::array<char, 64> text{};
    strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S.123+02:00", gmtime_r(&then, &parts));
    return text.data();
  }
  static Server::Answer json_keys(std::string_view id, time_t life = 3600) {
    return Server::answer(200, fmt::format(R"({{"AccessKeyId": "{0}", "SecretAccessKey": "hush",
        "Token": "hush-{0}", "Expiration": "{1}"}})",
                                           id, in_seconds(life)));
  }
  static Server::Answer sts_keys(std::string_view action, std::string_view id) {
    return Server::answer(
        200, fmt::format("<{0}Response><{0}Result><Credentials><AccessKeyId>{1}</AccessKeyId>"
                         "<SecretAccessKey>hush</SecretAccessKey><SessionToken>hush-{1}"
                         "</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>"
                         "</Credentials></{0}Result></{0}Response>",
                         action, id));
  }
  static testing::Matcher<std::string> signed_by(const std::string& id) {
    return AllOf(HasSubstr("Credential=" + id + "/"), HasSubstr("security-token: hush-" + id));
  }

  void write(const char* name, const std::string& text) { std::ofstream(home_ / name) << text; }
  void use_container() { variables_["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = issuer_.url() + "/v1"; }
  void use_program(const std::string& script) {
    write("get keys", "#!/bin/sh\n" + script);
    std::filesystem::permissions(home_ / "get keys", std::filesystem::perms::owner_all);
    write("config", "[default]\ncredential_process = \"get keys\" 'hush $1'\n");
    variables_["PATH"] = ".:/usr/bin:/bin";
  }

  remote::ObjectStore& objects() {
    if (!objects_) objects_ = remote::s3::open_objects({"s3://bucket", variables_}, patience_);
    return *objects_;
  }
  // What the bucket receives.
  std::string request() {
    objects().get("key", 100);
    return bucket_.requests().back();
  }
  void expect_error(int code, const char* words) {
    EXPECT_THAT(
        [&] { request(); },
        testing::Throws<Error>(AllOf(
            testing::Property(&Error::code, code),
            testing::Property(&Error::what, AllOf(HasSubstr(words), Not(HasSubstr("hush")))))));
  }
  // Two requests, of which one waits for the other's renewal.
  void expect_cancel_once(const std::function<bool()>& has_begun) {
    objects();
    const auto get = [&] { return errno_of([&] { request(); }); };
    auto first = std::async(std::launch::async, get);
    auto second = std::async(std::launch::async, get);
    while (!has_begun()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    objects().cancel();
    EXPECT_EQ(first.get(), ECANCELED);
    EXPECT_EQ(second.get(), ECANCELED);
    objects().resume();
  }

  TempDir home_;
  Server bucket_;
  Server issuer_;
  // Every service has an address on loopback, whichever source is chosen.
  remote::Variables variables_{{"PWD", home_ / ""},
                               {"AWS_CONFIG_FILE", "config"},
                               {"AWS_ENDPOINT_URL_S3", bucket_.url()},
                               {"AWS_ENDPOINT_URL_STS", issuer_.url()},
                               {"AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer_.url() + "/"}};
  remote::s3::Patience patience_{.first_pause = std::chrono::milliseconds(0),
                                 .stall = std::chrono::hours(1),
                                 .process = std::chrono::hours(1)};
  std::unique_ptr<remote::ObjectStore> objects_;
};

TEST_F(S3Credentials, AProgramRunsOnceWithItsCallersFolderAndVariables) {
  use_program(R"(echo "$1" >> runs; printf '{"Version": 1, "AccessKeyId": "%s",
      "SecretAccessKey": "s", "SessionToken": "hush-%s"}' $WHO $WHO)");
  variables_["WHO"] = "me";
  EXPECT_THAT(request(), signed_by("me"));
  EXPECT_THAT(request(), signed_by("me"));
  EXPECT_EQ(remote::s3::read_small_file(home_ / "runs"), "hush $1\n");
}

TEST_F(S3Credentials, AProgramsFailureIsToldWithoutItsOutput) {
  for (const auto& [script, words] :
       {std::pair<const char*, const char*>{"echo hush; echo hush >&2; exit 3", "exits with 3"},
        {"echo '{hush'", "no JSON"},
        {"yes hush", "too much"},
        {R"(echo '{"Version": 2}')", "Version"},
        {R"(echo '{"Version": 1, "AccessKeyId": "hush"}')", "SecretAccessKey"},
        {R"(echo '{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "c"}')",
         "ISO 8601"}}) {
    use_program(script);
    objects_.reset();
    expect_error(EACCES, words);
  }
  std::filesystem::remove(home_ / "get keys");
  expect_error(EACCES, "cannot run get keys");
}

TEST_F(S3Credentials, AProgramThatHangsIsEnded) {
  use_program("touch begun; sleep 1000");
  expect_cancel_once([&] { return std::filesystem::exists(home_ / "begun"); });
  patience_.process = std::chrono::milliseconds(50);
  objects_.reset();
  expect_error(EACCES, "did not end in time");
}

TEST_F(S3Credentials, AWebIdentityTokenIsReadAgainWhenTheBucketSaysExpired) {
  variables_.insert({{"AWS_WEB_IDENTITY_TOKEN_FILE", "token"}, {"AWS_ROLE_ARN", "arn:role/a"}});
  expect_error(EACCES, "no token");
  write("token", "first\n");
  issuer_.script({Server::answer(503), sts_keys("AssumeRoleWithWebIdentity", "one"),
                  sts_keys("AssumeRoleWithWebIdentity", "two")});
  EXPECT_THAT(request(), signed_by("one"));
  EXPECT_THAT(issuer_.requests().at(1),
              AllOf(StartsWith("POST / "), Not(HasSubstr("authorization")),
                    HasSubstr("Action=AssumeRoleWithWebIdentity&RoleArn=arn%3Arole%2Fa&RoleSess"),
                    testing::EndsWith("&Version=2011-06-15&WebIdentityToken=first")));
  write("token", "hush.second");
  bucket_.script({Server::refusal(400, "ExpiredToken"), Server::answer(200)});
  EXPECT_THAT(request(), signed_by("two"));
  EXPECT_THAT(issuer_.requests().at(2), testing::EndsWith("=hush.second"));

  bucket_.script({Server::refusal(400, "ExpiredToken")});
  expect_error(EACCES, "from the role arn:role/a have expired");
  issuer_.script({Server::answer(400,
                                 "<ErrorResponse><Error><Code>InvalidIdentityToken</Code>"
                                 "<Message>hush.second</Message></Error></ErrorResponse>")});
  expect_error(EACCES, "400 InvalidIdentityToken: ***");
}

TEST_F(S3Credentials, RolesAreAssumedInAChain) {
  write("config",
        "[default]\nrole_arn = outer\nsource_profile = b\nexternal_id = x\nregion = eu-west-1\n"
        "duration_seconds = 900\nrole_session_name = job\n"
        "[profile b]\nrole_arn = inner\ncredential_source = EcsContainer\n");
  use_container();
  issuer_.script(
      {json_keys("one"), sts_keys("AssumeRole", "two"), sts_keys("AssumeRole", "three")});
  EXPECT_THAT(request(), signed_by("three"));
  EXPECT_THAT(issuer_.requests().at(1), AllOf(signed_by("one"), HasSubstr("RoleArn=inner")));
  EXPECT_THAT(
      issuer_.requests().at(2),
      AllOf(signed_by("two"), HasSubstr("/eu-west-1/sts/aws4_request"),
            HasSubstr("DurationSeconds=900&ExternalId=x&RoleArn=outer&RoleSessionName=job")));
}

TEST_F(S3Credentials, AContainersServiceGetsItsTokenAndNoProxyDoes) {
  use_container();
  // The bucket's server stands in for the proxy too.
  variables_["http_proxy"] = bucket_.url();
  variables_["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = "Basic plain";
  issuer_.script({json_keys("one")});
  EXPECT_THAT(request(), AllOf(StartsWith("GET http://"), signed_by("one")));
  EXPECT_THAT(issuer_.requests().at(0),
              AllOf(StartsWith("GET /v1 "), HasSubstr("authorization: Basic plain\r\n")));
  variables_["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = "token";
  objects_.reset();
  write("token", "hush\r\nmore");
  expect_error(EACCES, "line break");
  write("token", "filed\n");
  request();
  EXPECT_THAT(issuer_.requests().at(1), HasSubstr("authorization: filed\r\n"));
}

TEST_F(S3Credentials, AnInstancesRoleComesThroughASession) {
  variables_["http_proxy"] = bucket_.url();
  issuer_.script({Server::answer(200, "session"), Server::answer(200, "a+b\n"), json_keys("one")});
  EXPECT_THAT(request(), signed_by("one"));
  EXPECT_THAT(issuer_.requests().at(0), StartsWith("PUT /latest/api/token "));
  EXPECT_THAT(issuer_.requests().at(2),
              AllOf(StartsWith("GET /latest/meta-data/iam/security-credentials/a+b "),
                    HasSubstr("x-aws-ec2-metadata-token: session\r\n")));
  objects_.reset();
  issuer_.script({Server::answer(405), Server::answer(200, "role"), json_keys("two")});
  EXPECT_THAT(request(), signed_by("two"));

  objects_.reset();
  issuer_.script({Server::answer(500)});
  variables_["AWS_EC2_METADATA_DISABLED"] = "true";
  expect_error(EACCES, "AWS_EC2_METADATA_DISABLED");
  EXPECT_TRUE(issuer_.requests().empty());
}

TEST_F(S3Credentials, AreRenewedBeforeTheyExpireAndOutlastAFailedRenewal) {
  use_container();
  issuer_.script({json_keys("one", 2), json_keys("two", 8), Server::answer(500)});
  const auto request_until_asked = [&](size_t times) {
    std::string last = request();
    for (; issuer_.requests().size() < times; last = request()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return last;
  };
  EXPECT_THAT(request_until_asked(1), signed_by("one"));
  EXPECT_THAT(request_until_asked(2), signed_by("two"));
  EXPECT_THAT(request_until_asked(3), signed_by("two"));
  bucket_.script({Server::refusal(400, "ExpiredToken")});
  expect_error(EREMOTEIO, "credential service answers 500");
}

TEST_F(S3Credentials, ThreadsShareOneRenewalWhichACancelEnds) {
  use_container();
  issuer_.script({Server::Answer{}});
  expect_cancel_once([&] { return !issuer_.requests().empty(); });
  EXPECT_EQ(issuer_.requests().size(), 1);
  issuer_.script({json_keys("one")});
  EXPECT_THAT(request(), signed_by("one"));
}

}  // namespace
}  // namespace ckptfs::test
