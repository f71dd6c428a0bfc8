// Signatures, profiles and endpoints. Nothing here makes a request.

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "remote/s3/credential_process.h"
#include "remote/s3/credential_source.h"
#include "remote/s3/endpoint.h"
#include "support/files.h"

namespace ckptfs::test {
namespace {

namespace s3 = remote::s3;

// The four examples of "Signature Calculations for the Authorization Header" in S3's API reference.
TEST(S3Signature, MatchesThePublishedExamples) {
  const auto signature = [](const char* method, const char* path, const s3::Query& query,
                            s3::Headers headers, std::string_view body = "") {
    headers["host"] = "examplebucket.s3.amazonaws.com";
    s3::sign({method, s3::encode_path(path), s3::encode_query(query),
              s3::sha256_hex(bytes_of(body)), "us-east-1", 1369353600},
             {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"}, headers);
    return headers["authorization"];
  };
  EXPECT_EQ(signature("GET", "/test.txt", {}, {{"range", "bytes=0-9"}}),
            "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "
            "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
            "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
  EXPECT_THAT(
      signature("PUT", "/test$file.text", {},
                {{"date", "Fri, 24 May 2013 00:00:00 GMT"},
                 {"x-amz-storage-class", "REDUCED_REDUNDANCY"}},
                "Welcome to Amazon S3."),
      testing::EndsWith("98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"));
  EXPECT_THAT(
      signature("GET", "/", {{"lifecycle", ""}}, {}),
      testing::EndsWith("fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"));
  EXPECT_THAT(
      signature("GET", "/", {{"prefix", "J"}, {"max-keys", "2"}}, {}),
      testing::EndsWith("34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

class S3Settings : public testing::Test {
 protected:
  void write(const char* name, const std::string& text) {
    std::filesystem::create_directories(home_ / ".aws");
    std::ofstream(home_ / ".aws/" + name) << text;
  }

  s3::Profile profile(remote::Variables variables = {}) {
    variables["HOME"] = home_ / "";
    return s3::Profile(variables);
  }

  // Only for settings that hold the keys themselves.
  s3::Credentials keys(const remote::Variables& variables = {}) {
    const s3::Profile settings = profile(variables);
    const std::atomic<bool> cancelled = true;
    return s3::CredentialSource::of(settings).fetch({settings, {}, cancelled});
  }

  std::string source(const remote::Variables& variables = {}) {
    return s3::CredentialSource::of(profile(variables)).name;
  }

  std::string url(const std::string& bucket, const std::string& region,
                  const remote::Variables& variables = {}) {
    const s3::Endpoint endpoint = s3::endpoint_for(profile(variables), bucket, region);
    return endpoint.origin() + endpoint.path;
  }

  static void expect_error(const std::function<void()>& action, const char* words) {
    EXPECT_THAT(action, testing::ThrowsMessage<Error>(testing::AllOf(
                            testing::HasSubstr(words), testing::Not(testing::HasSubstr("hush")))));
  }

  TempDir home_;
};

TEST_F(S3Settings, BuildsEndpoints) {
  EXPECT_EQ(url("b-1", "eu-west-1"), "https://b-1.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(url("b.1", "eu-west-1"), "https://s3.eu-west-1.amazonaws.com/b.1");
  EXPECT_EQ(url("b", "cn-north-1"), "https://b.s3.cn-north-1.amazonaws.com.cn");
  EXPECT_EQ(url("b", "auto", {{"AWS_ENDPOINT_URL", "HTTPS://Host:443/s3/"}}), "https://host/s3/b");
  EXPECT_EQ(
      url("b", "r", {{"AWS_ENDPOINT_URL", "http://a"}, {"AWS_ENDPOINT_URL_S3", "http://[::1]:9"}}),
      "http://[::1]:9/b");
  expect_error([&] { url("b", "elsewhere.example/"); }, "AWS_REGION");
  for (const char* bad : {"host:9000", "ftp://host", "http://", "https://me:hush@host"}) {
    expect_error([&] { url("b", "r", {{"AWS_ENDPOINT_URL", bad}}); }, "AWS_ENDPOINT_URL");
  }
}

TEST_F(S3Settings, ReadsProfiles) {
  write("credentials",
        "# keys\r\n[default]\r\nAWS_ACCESS_KEY_ID = one\r\n"
        "aws_secret_access_key=a/b=\r\n");
  write(
      "config",
      "[default]\nendpoint_url = http://first\naws_session_token = stray\n"
      "[profile team]\nservices = own\ns3 =\n  addressing_style = virtual\n"
      "aws_access_key_id = two\naws_secret_access_key = c\n"
      "[services own]\nsts =\n  endpoint_url = http://no\ns3 =\n  endpoint_url = http://second\n");
  EXPECT_EQ(keys().secret, "a/b=");
  EXPECT_EQ(keys().token, "");
  EXPECT_EQ(url("b", "r"), "http://first/b");
  EXPECT_EQ(keys({{"AWS_PROFILE", "team"}}).key_id, "two");
  EXPECT_EQ(url("b", "r", {{"AWS_PROFILE", "team"}}), "http://b.second");
  EXPECT_EQ(keys({{"AWS_ACCESS_KEY_ID", "three"}, {"AWS_SECRET_ACCESS_KEY", "d"}}).key_id, "three");
}

TEST_F(S3Settings, SaysWhatIsWrongWithCredentials) {
  expect_error([&] { keys(); }, "AWS_NO_SIGN_REQUEST");
  expect_error([&] { keys({{"AWS_SECRET_ACCESS_KEY", "hush"}}); }, "set both");
  expect_error([&] { keys({{"AWS_ACCESS_KEY_ID", "a\nhush"}, {"AWS_SECRET_ACCESS_KEY", "b"}}); },
               "stray");
  expect_error([&] { profile({{"AWS_PROFILE", "typo"}}); }, "typo");
  write("config", "[default]\nsso_session = work\n");
  expect_error([&] { keys(); }, "export-credentials");
  write("credentials", "[default]\nhush\n");
  expect_error([&] { profile(); }, ".aws/credentials");
}

TEST_F(S3Settings, ChoosesAProfileByEitherVariable) {
  write("config", "[profile a]\n[profile b]\n");
  EXPECT_EQ(profile({{"AWS_DEFAULT_PROFILE", "a"}, {"AWS_PROFILE", ""}}).name(), "a");
  EXPECT_EQ(profile({{"AWS_DEFAULT_PROFILE", "a"}, {"AWS_PROFILE", "b"}}).name(), "b");
  expect_error([&] { profile({{"AWS_DEFAULT_PROFILE", "c"}}); }, "AWS_DEFAULT_PROFILE names c");
  EXPECT_EQ(profile({{"region", "a shell's own"}}).first_of({"region"}), "");
}

TEST_F(S3Settings, MindsOnlyTheLinesOfItsOwnProfile) {
  const std::string name(60, 'n');
  const std::string token(5000, 't');
  write("credentials",
        fmt::format("\xef\xbb\xbf[{0}1]\n  aws_access_key_id = one\n  aws_secret_access_key: s\n"
                    "  aws_session_token = {1}\n[{0}2]\naws_access_key_id = two\n\nhush\n"
                    "[unclosed\naws_access_key_id = three\n",
                    name, token));
  write("config", "a title\n[profile other]\nexport A=b\n");
  EXPECT_EQ(keys({{"AWS_PROFILE", name + "1"}}), (s3::Credentials{"one", "s", token}));
  expect_error([&] { profile({{"AWS_PROFILE", name + "2"}}); }, "line 8 of");
}

TEST_F(S3Settings, TakesSourcesInBotocoresOrder) {
  using testing::HasSubstr;
  remote::Variables variables{{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1"}};
  EXPECT_THAT(source(variables), HasSubstr("instance"));
  variables["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = "http://127.0.0.1:1";
  EXPECT_THAT(source(variables), HasSubstr("container"));
  const std::string pair = "[default]\naws_access_key_id = a\naws_secret_access_key = b\n";
  write("config", pair);
  EXPECT_EQ(source(variables), "the AWS profile default");
  write("config", pair + "credential_process = program\n");
  EXPECT_THAT(source(variables), HasSubstr("credential_process"));
  write("credentials", pair);
  EXPECT_EQ(source(variables), "the AWS profile default");
  variables.insert({{"AWS_WEB_IDENTITY_TOKEN_FILE", "token"}, {"AWS_ROLE_ARN", "web"}});
  EXPECT_EQ(source(variables), "the role web");
  write("config", "[default]\nrole_arn = assumed\nsource_profile = default\n");
  EXPECT_EQ(source(variables), "the role assumed");
  variables.insert({{"AWS_ACCESS_KEY_ID", "c"}, {"AWS_SECRET_ACCESS_KEY", "d"}});
  EXPECT_THAT(source(variables), HasSubstr("AWS_ACCESS_KEY_ID"));
}

TEST_F(S3Settings, SaysWhatIsWrongWithARole) {
  for (const auto& [lines, words] :
       {std::pair<const char*, const char*>{"", "either source_profile or"},
        {"source_profile = b\ncredential_source = c", "either"},
        {"source_profile = typo", "source_profile names typo"},
        {"source_profile = b\n[profile b]", "has none"},
        {"source_profile = default", "circle"},
        {"credential_source = Laptop", "must be Environment"},
        {"credential_source = EcsContainer", "not set"},
        {"credential_source = Ec2InstanceMetadata", "forbids"},
        {"mfa_serial = 1", "MFA"}}) {
    write("config", std::string("[default]\nrole_arn = a\n") + lines);
    expect_error([&] { source({{"AWS_EC2_METADATA_DISABLED", "True"}}); }, words);
  }
}

TEST_F(S3Settings, BuildsTheUrlsOfIssuers) {
  const auto sts = [&](const remote::Variables& variables) {
    return s3::sts_endpoint(profile(variables)).origin();
  };
  EXPECT_EQ(sts({{"AWS_ENDPOINT_URL_S3", "http://a"}}), "https://sts.us-east-1.amazonaws.com");
  EXPECT_EQ(sts({{"AWS_REGION", "cn-north-1"}}), "https://sts.cn-north-1.amazonaws.com.cn");
  EXPECT_EQ(sts({{"AWS_ENDPOINT_URL", "http://a"}}), "http://a");
  EXPECT_EQ(s3::instance_metadata_url(profile()), "http://169.254.169.254");
  EXPECT_EQ(
      s3::instance_metadata_url(profile({{"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6"}})),
      "http://[fd00:ec2::254]");

  const auto container = [&](const char* full, const char* relative = "") {
    return s3::container_credentials_url(
        profile({{"AWS_CONTAINER_CREDENTIALS_FULL_URI", full},
                 {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", relative}}));
  };
  EXPECT_EQ(container("https://other", "/v2/id"), "http://169.254.170.2/v2/id");
  expect_error([&] { container("", ".example/hush"); }, "must start with /");
  for (const char* good :
       {"https://host/a", "http://127.0.0.2:8/a?b", "http://[::1]:8", "http://localhost",
        "http://169.254.170.23/v1", "http://[fd00:ec2::23]"}) {
    EXPECT_EQ(container(good), good);
  }
  for (const char* bad : {"http://host/hush", "http://127.0.0.1.example", "file://localhost/a",
                          "http://localhost:hush@host/", "localhost"}) {
    expect_error([&] { container(bad); }, "FULL_URI");
  }
}

// As Python's shlex.split() has it.
TEST_F(S3Settings, SplitsACommandWithoutExpandingIt) {
  EXPECT_THAT(s3::split_command(R"("/a b/c"  d\ e '' 'f\"'g "\"\h\\" $HOME ~ *;)"),
              testing::ElementsAre("/a b/c", "d e", "", R"(f\"g)", R"("\h\)", "$HOME", "~", "*;"));
  expect_error([] { s3::split_command("a 'hush"); }, "open quote");
}

TEST_F(S3Settings, RefusesAnSshAddress) {
  for (const char* bad : {"host:/path", "me@host:path", "host:", "me:hush@host:a/b"}) {
    expect_error([&] { remote::address_of(bad); }, "sshfs");
  }
  EXPECT_THAT(remote::address_of("./at-12:30").url, testing::EndsWith("/at-12:30"));
}

TEST_F(S3Settings, AFolderRemoteCreatesOnlyItsLastPart) {
  const auto objects = remote::open_object_store(remote::address_of(home_ / "disk/remote"));
  expect_error([&] { objects->put("key", {}); }, "disk does not exist");
  ASSERT_TRUE(std::filesystem::create_directory(home_ / "disk"));
  objects->put("key", {});
  EXPECT_TRUE(std::filesystem::exists(home_ / "disk/remote/key"));
}

TEST_F(S3Settings, ParsesAddresses) {
  EXPECT_EQ(remote::address_of("s3://bucket/").url, "s3://bucket");
  EXPECT_EQ(remote::address_of("s3://bucket//a b/é+/").url, "s3://bucket/a b/é+");
  for (const char* bad : {"s3://", "s3:///a", "s3:/bucket", "S3://bucket", "s3://me:hush@bucket",
                          "https://me:hush@host/bucket"}) {
    expect_error([&] { remote::address_of(bad); }, "bucket");
  }
  for (const char* bad : {"s3://bucket/a/../b", "s3://bucket/a\n", "s3://bucket/\xff"}) {
    expect_error([&] { remote::address_of(bad); }, "prefix");
  }
}

}  // namespace
}  // namespace ckptfs::test
