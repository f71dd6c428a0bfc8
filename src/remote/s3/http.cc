#include "remote/s3/http.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "remote/s3/curl_library.h"

namespace ckptfs::remote::s3 {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStalledBytesPerSecond = 256;
constexpr long kSocketBufferBytes = 256 * kKiB;
constexpr int kCancelCheckMilliseconds = 50;
constexpr uint64_t kLargestErrorBody = 64 * kKiB;
constexpr uint64_t kMostHeaderBytes = 256 * kKiB;

// Takes in one answer, within limits.
class HttpReceiver {
 public:
  HttpReceiver(CURL* easy, Range wanted) : easy_(easy), wanted_(wanted) {}

  template <bool (HttpReceiver::*Take)(std::string_view)>
  static size_t callback(char* data, size_t /*always 1*/, size_t size, void* context) {
    auto& self = *static_cast<HttpReceiver*>(context);
    try {
      return (self.*Take)({data, size}) ? size : 0;
    } catch (const std::exception&) {
      self.thrown_ = std::current_exception();
      return 0;
    }
  }

  bool take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response_.headers.clear();
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
    header_bytes_ += line.size();
    return header_bytes_ <= kMostHeaderBytes;
  }

  bool take_body(std::string_view piece) {
    const long code = status();
    const Range kept =
        code == 200 ? wanted_ : Range{0, code == 206 ? wanted_.size() : kLargestErrorBody};
    const uint64_t start = std::exchange(received_, received_ + piece.size());
    const uint64_t begin = std::max(start, kept.begin);
    const uint64_t end = std::min(received_, kept.end);
    if (begin < end) {
      filled_ = end - kept.begin;
      if (filled_ > response_.body.size()) grow(kept.size());
      copy_bytes(bytes_of(piece.substr(begin - start, end - begin)),
                 response_.body.data() + (begin - kept.begin));
    }
    response_.has_more = received_ > kept.end;
    return !response_.has_more;
  }

  HttpResponse finish() {
    if (thrown_) std::rethrow_exception(thrown_);
    response_.status = status();
    response_.body.resize(filled_);
    return std::move(response_);
  }

 private:
  long status() const {
    long code = 0;
    CurlLibrary::get().easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  void grow(uint64_t limit) {
    curl_off_t announced = -1;
    CurlLibrary::get().easy_getinfo(easy_, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
    const uint64_t guess = announced > 0 ? announced : 2 * filled_;
    Buffer larger(std::clamp(guess, filled_, limit));
    copy_bytes(response_.body.view(), larger.data());
    response_.body = std::move(larger);
  }

  CURL* const easy_;
  const Range wanted_;
  HttpResponse response_;
  uint64_t header_bytes_ = 0;
  uint64_t received_ = 0;
  uint64_t filled_ = 0;
  std::exception_ptr thrown_;
};

using CurlList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

CurlList curl_list_of(Headers headers) {
  const CurlLibrary& curl = CurlLibrary::get();
  // An empty value drops a header that libcurl would add. This one costs a round trip.
  headers.try_emplace("expect");
  CurlList list(nullptr, curl.slist_free_all);
  for (const auto& [name, value] : headers) {
    const std::string line = fmt::format("{}:{}{}", name, value.empty() ? "" : " ", value);
    curl_slist* head = curl.slist_append(list.get(), line.c_str());
    if (head == nullptr) throw std::bad_alloc();
    if (!list) list.reset(head);
  }
  return list;
}

int close_socket_on_exec(void* /*context*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  return CURL_SOCKOPT_OK;
}

// Throws if trying again cannot help.
std::string explain_curl_failure(CURLcode code, std::string detail, const HttpOptions& options) {
  // The detail can quote a proxy's URL, with its password.
  if (detail.empty() || detail.find('@') != std::string::npos) {
    detail = CurlLibrary::get().easy_strerror(code);
  }
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
      fail(EKEYREJECTED,
           "the server's certificate is not trusted ({}); for a private authority, set "
           "AWS_CA_BUNDLE to its certificate",
           detail);
    case CURLE_SSL_CACERT_BADFILE:
      fail(EINVAL, "cannot load the trusted certificates ({}); check AWS_CA_BUNDLE", detail);
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      fail(EINVAL, "cannot speak to the S3 server ({}); check AWS_ENDPOINT_URL", detail);
    default:
      return options.proxy.empty() ? detail : detail + " (a proxy is set)";
  }
}

// A libcurl that travels with the program would look where it was built. These are the places of
// Debian, Red Hat, SUSE and Alpine.
const char* host_certificates() {
  static constexpr std::array kPlaces{"/etc/ssl/certs/ca-certificates.crt",
                                      "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                      "/etc/ssl/cert.pem"};
  const auto found =
      std::ranges::find_if(kPlaces, [](const char* path) { return access(path, R_OK) == 0; });
  return found != kPlaces.end() ? *found : kPlaces[0];
}

}  // namespace

HttpOptions HttpOptions::of(const Profile& profile, std::string_view url, Patience patience) {
  const bool is_tls = lower_case(url).starts_with("https:");
  return {
      .ca_bundle = profile.path_of({"AWS_CA_BUNDLE", "ca_bundle"}),
      .proxy = profile.first_of({is_tls ? "https_proxy" : "http_proxy",
                                 is_tls ? "HTTPS_PROXY" : "HTTP_PROXY", "all_proxy", "ALL_PROXY"}),
      .no_proxy = profile.first_of({"no_proxy", "NO_PROXY"}),
      .stall = patience.stall};
}

std::string HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

// libcurl's multi interface holds the socket between requests, and lets a wait be cut short.
class HttpClient::Connection {
 public:
  Connection() {
    if (!multi_ || !easy_) throw std::bad_alloc();
  }

  HttpResponse send(const HttpRequest& request, const HttpOptions& options,
                    const std::atomic<bool>& cancelled) {
    HttpReceiver receiver(easy_.get(), request.wanted);
    const CurlList headers = curl_list_of(request.headers);
    std::array<char, CURL_ERROR_SIZE> detail{};
    // Both happen before what the handle points to is gone.
    const auto detach = [this](CURL* easy) {
      curl_.multi_remove_handle(multi_.get(), easy);
      curl_.easy_reset(easy);
    };
    const std::unique_ptr<CURL, decltype(detach)> attached(easy_.get(), detach);
    configure(options);
    set(CURLOPT_ERRORBUFFER, detail.data());
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    if (request.method == "PUT" || request.method == "POST") {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : text_of(request.body).data());
    }
    set(CURLOPT_HEADERFUNCTION, &HttpReceiver::callback<&HttpReceiver::take_header>);
    set(CURLOPT_HEADERDATA, &receiver);
    set(CURLOPT_WRITEFUNCTION, &HttpReceiver::callback<&HttpReceiver::take_body>);
    set(CURLOPT_WRITEDATA, &receiver);

    const CURLcode code = perform(cancelled);
    HttpResponse response = receiver.finish();
    if (code != CURLE_OK && !response.has_more) {
      response.failure = explain_curl_failure(code, detail.data(), options);
    }
    return response;
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    if (const CURLcode code = curl_.easy_setopt(easy_.get(), option, value); code != CURLE_OK) {
      fail(ENOTSUP, "libcurl refuses its option {}: {}", static_cast<int>(option),
           curl_.easy_strerror(code));
    }
  }

  void configure(const HttpOptions& options) {
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_USERAGENT, "ckptfs/" CKPTFS_VERSION);
    set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    set(CURLOPT_SSL_VERIFYPEER, 1L);
    set(CURLOPT_SSL_VERIFYHOST, 2L);
    // Even when empty, or libcurl would ask the environment.
    set(CURLOPT_PROXY, options.proxy.c_str());
    set(CURLOPT_NOPROXY, options.no_proxy.c_str());
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, kStalledBytesPerSecond);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(options.stall.count()));
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_BUFFERSIZE, kSocketBufferBytes);
    set(CURLOPT_UPLOAD_BUFFERSIZE, kSocketBufferBytes);
    set(CURLOPT_SOCKOPTFUNCTION, &close_socket_on_exec);
    // These two are missing from some builds.
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_.easy_setopt(easy_.get(), CURLOPT_QUICK_EXIT, 1L);  // never wait for a name lookup to end
#endif
    const std::string certificates =
        options.ca_bundle.empty() && CKPTFS_BUNDLED ? host_certificates() : options.ca_bundle;
    if (certificates.empty()) return;
    curl_.easy_setopt(easy_.get(), CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    set(CURLOPT_CAINFO, certificates.c_str());
  }

  CURLcode perform(const std::atomic<bool>& cancelled) {
    CURLMcode state = curl_.multi_add_handle(multi_.get(), easy_.get());
    for (int count = 0; state == CURLM_OK;) {
      if (cancelled) fail(ECANCELED, "the transfer was cancelled");
      if (curl_.multi_perform(multi_.get(), &count) != CURLM_OK) break;
      if (const CURLMsg* done = curl_.multi_info_read(multi_.get(), &count)) {
        return done->data.result;
      }
      state = curl_.multi_poll(multi_.get(), nullptr, 0, kCancelCheckMilliseconds, nullptr);
    }
    return CURLE_FAILED_INIT;
  }

  const CurlLibrary& curl_ = CurlLibrary::get();
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_.multi_init(),
                                                               curl_.multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_.easy_init(), curl_.easy_cleanup};
};

HttpClient::HttpClient(HttpOptions options) : options_(std::move(options)) {}

HttpClient::~HttpClient() = default;

HttpResponse HttpClient::send(const HttpRequest& request, const std::atomic<bool>& cancelled) {
  std::unique_ptr<Connection> connection;
  Lock lock(mutex_);
  if (!idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  if (!connection) connection = std::make_unique<Connection>();
  HttpResponse response = connection->send(request, options_, cancelled);
  // After a failure, a new one looks the host up again.
  if (response.failure.empty()) {
    const Lock again(mutex_);
    idle_.push_back(std::move(connection));
  }
  return response;
}

}  // namespace ckptfs::remote::s3
