#include "remote/s3/curl_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace ckptfs::remote::s3 {
namespace {

template <typename Function>
void find_in_curl(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) fail(ELIBACC, "S3 needs libcurl 7.66 or later; this has no {}", name);
}

CurlLibrary load_curl() {
  void* library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ELIBACC, "S3 needs libcurl; install libcurl4 ({})", dlerror());
  CurlLibrary curl{};
  find_in_curl(library, "curl_easy_init", curl.easy_init);
  find_in_curl(library, "curl_easy_cleanup", curl.easy_cleanup);
  find_in_curl(library, "curl_easy_reset", curl.easy_reset);
  find_in_curl(library, "curl_easy_setopt", curl.easy_setopt);
  find_in_curl(library, "curl_easy_getinfo", curl.easy_getinfo);
  find_in_curl(library, "curl_easy_strerror", curl.easy_strerror);
  find_in_curl(library, "curl_multi_init", curl.multi_init);
  find_in_curl(library, "curl_multi_cleanup", curl.multi_cleanup);
  find_in_curl(library, "curl_multi_add_handle", curl.multi_add_handle);
  find_in_curl(library, "curl_multi_remove_handle", curl.multi_remove_handle);
  find_in_curl(library, "curl_multi_perform", curl.multi_perform);
  find_in_curl(library, "curl_multi_poll", curl.multi_poll);
  find_in_curl(library, "curl_multi_info_read", curl.multi_info_read);
  find_in_curl(library, "curl_slist_append", curl.slist_append);
  find_in_curl(library, "curl_slist_free_all", curl.slist_free_all);
  decltype(&curl_global_init) start = nullptr;
  find_in_curl(library, "curl_global_init", start);
  if (start(CURL_GLOBAL_DEFAULT) != CURLE_OK) fail(ELIBACC, "libcurl cannot start");
  return curl;
}

}  // namespace

const CurlLibrary& CurlLibrary::get() {
  static const CurlLibrary curl = load_curl();
  return curl;
}

}  // namespace ckptfs::remote::s3
