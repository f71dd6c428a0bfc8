// Signatures, profiles and endpoints. Nothing here makes a request.

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "base/error.h"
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
  void write(const char* name, const char* text) {
    std::filesystem::create_directories(home_ / ".aws");
    std::ofstream(home_ / ".aws/" + name) << text;
  }

  s3::Profile profile(remote::Variables variables = {}) {
    variables["HOME"] = home_ / "";
    return s3::Profile(variables);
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
  EXPECT_EQ(profile().credentials().secret, "a/b=");
  EXPECT_EQ(profile().credentials().token, "");
  EXPECT_EQ(url("b", "r"), "http://first/b");
  EXPECT_EQ(profile({{"AWS_PROFILE", "team"}}).credentials().key_id, "two");
  EXPECT_EQ(url("b", "r", {{"AWS_PROFILE", "team"}}), "http://b.second");
  EXPECT_EQ(profile({{"AWS_ACCESS_KEY_ID", "three"}, {"AWS_SECRET_ACCESS_KEY", "d"}})
                .credentials()
                .key_id,
            "three");
}

TEST_F(S3Settings, SaysWhatIsWrongWithCredentials) {
  expect_error([&] { profile().credentials(); }, "AWS_NO_SIGN_REQUEST");
  expect_error([&] { profile({{"AWS_SECRET_ACCESS_KEY", "hush"}}).credentials(); }, "set both");
  expect_error(
      [&] {
        profile({{"AWS_ACCESS_KEY_ID", "a\nhush"}, {"AWS_SECRET_ACCESS_KEY", "b"}}).credentials();
      },
      "stray");
  expect_error([&] { profile({{"AWS_PROFILE", "typo"}}); }, "typo");
  write("config", "[default]\nsso_session = work\n");
  expect_error([&] { profile().credentials(); }, "export-credentials");
  write("credentials", "[default]\nhush\n");
  expect_error([&] { profile(); }, ".aws/credentials");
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
