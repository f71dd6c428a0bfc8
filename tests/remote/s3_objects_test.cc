// The S3 client against a server that misbehaves on cue. tests/frameworks has a real one.

#include "remote/s3/s3_objects.h"

#include <gmock/gmock.h>

#include <fstream>
#include <future>

#include "base/error.h"
#include "scripted_server.h"
#include "support/files.h"

namespace ckptfs::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class S3Client : public testing::Test, protected ScriptedServer {
 protected:
  remote::ObjectStore& objects() {
    if (!objects_) objects_ = remote::s3::open_objects(address_, patience_);
    return *objects_;
  }
  std::string get() { return std::string(text_of(objects().get("key", 100).view())); }
  std::string part() { return std::string(text_of(objects().get_range("key", {2, 5}).view())); }

  // The message of the error that get() ends in.
  std::string refused(Answer with, int code) {
    script({std::move(with)});
    try {
      return "got " + get();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), code) << error.what();
      return error.what();
    }
  }

  static Answer page(std::string_view name, std::string_view ending) {
    return answer(200, fmt::format("<ListBucketResult><Contents><Key>a b+é&amp;/data/{}</Key>"
                                   "<Size>7</Size><LastModified>1970-01-02T00:00:01.000Z"
                                   "</LastModified></Contents>{}</ListBucketResult>",
                                   name, ending));
  }
  static Answer page_before(std::string_view name, std::string_view token) {
    return page(name, fmt::format("<IsTruncated>true</IsTruncated><NextContinuationToken>{}"
                                  "</NextContinuationToken>",
                                  token));
  }

  TempDir home_;
  remote::Address address_{"s3://bucket/a b+é&",
                           {{"HOME", home_ / ""},
                            {"AWS_ENDPOINT_URL", url()},
                            {"AWS_ACCESS_KEY_ID", "the-id"},
                            {"AWS_SECRET_ACCESS_KEY", "the-secret"},
                            {"AWS_SESSION_TOKEN", "the-token"}}};
  remote::s3::Patience patience_{.first_pause = std::chrono::milliseconds(0)};

 private:
  std::unique_ptr<remote::ObjectStore> objects_;
};

TEST_F(S3Client, SendsEncodedKeysOverOneConnection) {
  script({answer(200), answer(200, "bytes"), refusal(404, "NoSuchKey")});
  objects().put("data/key", bytes_of("bytes"));
  EXPECT_EQ(get(), "bytes");
  objects().remove("key");
  EXPECT_THAT(requests().at(0),
              AllOf(testing::StartsWith("PUT /bucket/a%20b%2B%C3%A9%26/data/key "),
                    HasSubstr("x-amz-security-token: the-token"), Not(HasSubstr("the-secret")),
                    testing::EndsWith("\r\n\r\nbytes")));
  EXPECT_EQ(connections(), 1);
}

TEST_F(S3Client, SignsAChecksumWithEachPut) {
  script({refusal(400, "BadDigest"), answer(200)});
  objects().put("key", bytes_of("abc"));
  objects().put("key", {});
  // The digests are those of RFC 1321's examples.
  EXPECT_THAT(requests().at(1), AllOf(HasSubstr("content-md5: kAFQmDzST7DWlj99KOF/cg==\r\n"),
                                      HasSubstr("SignedHeaders=content-md5;")));
  EXPECT_THAT(requests().at(2), HasSubstr("content-md5: 1B2M2Y8AsgTpgAmY7PhCfg==\r\n"));
}

TEST_F(S3Client, AsksWhetherTheBucketKeepsVersions) {
  for (const std::string status : {"Enabled", "Suspended", ""}) {
    script({answer(200, "<VersioningConfiguration><Status>" + status +
                            "</Status></VersioningConfiguration>")});
    EXPECT_EQ(objects().keeps_removed_objects(), !status.empty());
    EXPECT_THAT(requests().at(0), testing::StartsWith("GET /bucket?versioning= "));
  }
}

TEST_F(S3Client, TellsVersioningFromAnswersWhereItMayNotAsk) {
  for (const auto& [header, keeps] : {std::pair{"x-amz-version-id: null", false},
                                      {"x-amz-version-id: 3HL4kq", true},
                                      {"x-amz-delete-marker: true", true}}) {
    for (const Answer& no : {refusal(403, "AccessDenied"), refusal(501, "NotImplemented")}) {
      const auto bucket = remote::open_object_store(address_);
      script({answer(200, "", header), no});
      bucket->remove("key");
      EXPECT_EQ(bucket->keeps_removed_objects(), keeps) << header;
    }
  }
}

TEST_F(S3Client, RetriesWhatMayPass) {
  const Answer cut_short{"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nby", true};
  script({Answer{"", true}, answer(500), answer(429), refusal(503, "SlowDown"),
          refusal(400, "RequestTimeout"), cut_short, answer(200, "bytes")});
  EXPECT_EQ(get(), "bytes");
}

TEST_F(S3Client, GivesUpAfterTheChosenAttempts) {
  address_.variables["AWS_MAX_ATTEMPTS"] = "3";
  EXPECT_THAT(refused(refusal(503, "SlowDown"), EREMOTEIO), HasSubstr("503 SlowDown"));
  EXPECT_EQ(requests().size(), 3);
}

TEST_F(S3Client, RetriesAStall) {
  patience_.stall = std::chrono::seconds(1);
  script({Answer{}, answer(200, "bytes")});
  EXPECT_EQ(get(), "bytes");
}

TEST_F(S3Client, ExplainsRefusalsWithoutRetrying) {
  address_.variables["AWS_REGION"] = "us-east-1";
  const auto expect = [&](const Answer& with, int code, const char* words) {
    EXPECT_THAT(refused(with, code), AllOf(HasSubstr(words), Not(HasSubstr("the-token"))));
    EXPECT_EQ(requests().size(), 1) << words;
  };
  expect(refusal(404, "NoSuchKey"), ENOENT, "does not exist");
  expect(refusal(404, "NoSuchBucket"), ENXIO, "has no bucket");
  expect(answer(404, "<html>no route</html>"), EREMOTEIO, "AWS_ENDPOINT_URL");
  expect(refusal(403, "RequestTimeTooSkewed"), EACCES, "clock");
  expect(refusal(400, "ExpiredToken"), EACCES, "expired. Export new ones");
  expect(refusal(400, "InvalidToken", "<Message>not the-token</Message>"), EACCES, "not ***");
  expect(refusal(403, "AccessDenied"), EACCES, "s3:GetObject");
  expect(answer(301, "", "x-amz-bucket-region: eu-west-1"), EINVAL, "AWS_REGION=eu-west-1");
  expect(answer(307, "", "Location: " + url() + "/other"), EREMOTEIO, "307");
}

TEST_F(S3Client, LearnsTheRegionOnceWhenNoneIsChosen) {
  script({refusal(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"), answer(200)});
  get();
  EXPECT_THAT(requests().at(1), HasSubstr("/eu-west-1/s3/"));
  refused(answer(301, "", "x-amz-bucket-region: eu-west-2"), EINVAL);
}

TEST_F(S3Client, ReturnsOnlyTheRangeThatWasAskedFor) {
  script({answer(206, "012", "Content-Range: bytes 0-2/10"), answer(206, "012"),
          answer(206, "23", "Content-Range: bytes 2-4/10"),
          answer(206, "234", "Content-Range: bytes 2-4/10")});
  EXPECT_EQ(part(), "234");
  EXPECT_THAT(requests().at(0), HasSubstr("range: bytes=2-4"));
  script({answer(200, "0123456789")});
  EXPECT_EQ(part(), "234");
  for (const Answer& too_short : {answer(200, "0123"), refusal(416, "InvalidRange"),
                                  answer(206, "23", "Content-Range: bytes 2-3/4")}) {
    script({too_short});
    EXPECT_EQ(errno_of([&] { part(); }), EBADMSG);
  }
}

TEST_F(S3Client, LimitsWhatItTakesIn) {
  script({answer(200, std::string(100, 'x'))});
  EXPECT_EQ(get().size(), 100);
  refused(answer(200, std::string(101, 'x')), EBADMSG);
  refused({"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n" + std::string(200, 'x')},
          EBADMSG);
}

TEST_F(S3Client, TakesNoWebPageForASuccess) {
  script({answer(200, "<html>Please log in</html>")});
  EXPECT_EQ(errno_of([&] { objects().put("key", bytes_of("bytes")); }), EREMOTEIO);
  EXPECT_EQ(errno_of([&] { objects().list("data"); }), EREMOTEIO);
}

TEST_F(S3Client, FollowsPagesWhileTheyAdvance) {
  script({page_before("one", "t+/="), page_before("", "u"), page("two", "")});
  const std::vector<remote::ObjectInfo> listed = objects().list("data");
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(std::tuple(listed[1].name, listed[1].size, listed[1].modified),
            std::tuple("two", 7U, 86401 * kSecond));
  EXPECT_THAT(requests().at(1), HasSubstr("continuation-token=t%2B%2F%3D&"));
  for (const char* token : {"", "t"}) {
    script({page_before("one", "t"), page_before("two", "u"), page_before("three", token)});
    EXPECT_EQ(errno_of([&] { objects().list("data"); }), EREMOTEIO);
    EXPECT_EQ(requests().size(), 3);
  }
}

TEST_F(S3Client, CancelEndsARequestAndAPause) {
  patience_ = {.first_pause = std::chrono::hours(1), .stall = std::chrono::hours(1)};
  objects();
  for (const Answer& waiting : {Answer{}, answer(500)}) {
    script({waiting});
    auto code = std::async(std::launch::async, [&] { return errno_of([&] { get(); }); });
    while (requests().empty()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    objects().cancel();
    EXPECT_EQ(code.get(), ECANCELED);
    objects().resume();
  }
  script({answer(200, "bytes")});
  EXPECT_EQ(get(), "bytes");
}

TEST_F(S3Client, FollowsTheCredentialsFile) {
  address_.variables.erase("AWS_ACCESS_KEY_ID");
  address_.variables.erase("AWS_SECRET_ACCESS_KEY");
  address_.variables["AWS_SHARED_CREDENTIALS_FILE"] = home_ / "keys";
  const auto request_with = [&](const char* file) {
    std::ofstream(home_ / "keys") << file;
    script({answer(200)});
    get();
    return requests().at(0);
  };
  EXPECT_THAT(request_with("[default]\naws_access_key_id=old\naws_secret_access_key=s"),
              AllOf(HasSubstr("Credential=old/"), Not(HasSubstr("the-token"))));
  EXPECT_THAT(request_with("[default]\naws_acc"), HasSubstr("Credential=old/"));
  EXPECT_THAT(request_with("[default]\naws_access_key_id=newer\naws_secret_access_key=s"),
              HasSubstr("Credential=newer/"));
  EXPECT_THAT(refused(refusal(400, "ExpiredToken"), EACCES), HasSubstr(home_ / "keys"));
}

TEST_F(S3Client, CanGoUnsigned) {
  address_.variables["AWS_NO_SIGN_REQUEST"] = "YES";
  script({answer(200)});
  get();
  EXPECT_THAT(requests().at(0), Not(HasSubstr("the-")));
}

TEST_F(S3Client, TakesItsProxyFromTheAddress) {
  ScriptedServer proxy;
  proxy.script({answer(200, "by proxy")});
  script({answer(200, "direct")});
  address_.variables["http_proxy"] = proxy.url();
  EXPECT_EQ(get(), "by proxy");
  address_.variables["NO_PROXY"] = "127.0.0.1";
  EXPECT_EQ(text_of(remote::open_object_store(address_)->get("key", 100).view()), "direct");
}

TEST_F(S3Client, KeepsAProxysPasswordToItself) {
  address_.variables["http_proxy"] = "http://user:password@127.0.0.1:no-port";
  EXPECT_THAT(refused(answer(200), EREMOTEIO),
              AllOf(HasSubstr("proxy"), Not(HasSubstr("password"))));
}

}  // namespace
}  // namespace ckptfs::test
