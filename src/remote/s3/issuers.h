#pragma once

// The programs and services that issue temporary credentials.

#include "remote/s3/http.h"

namespace ckptfs::remote::s3 {

struct Role {
  std::string arn;
  std::string session_name;  // the rest may be empty
  std::string external_id;
  std::string duration_seconds;
};

// Each call makes one attempt. It throws EREMOTEIO if another may help, EACCES if it is refused,
// and ECANCELED soon after `cancelled` is set. Thread-safe.
class Issuers {
 public:
  // `settings` says where the services are. It and `cancelled` must outlive this.
  Issuers(const Profile& settings, Patience patience, const std::atomic<bool>& cancelled)
      : settings_(settings), patience_(patience), cancelled_(cancelled) {}

  Credentials from_process(const Profile& profile) const;
  Credentials from_container() const;
  Credentials from_instance() const;
  Credentials assume_role(const Role& role, const Credentials& caller) const;
  Credentials assume_role_with_token(const Role& role, const std::string& token_file) const;

 private:
  HttpResponse ask(std::string_view service, HttpRequest request, bool is_local) const;
  Credentials ask_sts(const Role& role, Query form, const Credentials& caller) const;

  const Profile& settings_;
  const Patience patience_;
  const std::atomic<bool>& cancelled_;
};

}  // namespace ckptfs::remote::s3
