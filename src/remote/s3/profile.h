#pragma once

// What a user's AWS_* variables and ~/.aws files say.

#include "remote/s3/aws_file.h"

namespace ckptfs::remote::s3 {

// All of this process's variables, since a credential_process may need any. HOME is filled in, and
// PWD is the working folder.
Variables variables_from_environment();
// Has PWD stay the present working folder. Call it before changing folder.
void anchor_environment();

// The variables and one profile, as the files were when it was made. It never changes.
class Profile {
 public:
  using Names = std::initializer_list<std::string_view>;

  // The profile that the variables choose. Throws if a file cannot be read, or if the profile has
  // an odd line or is in neither file.
  explicit Profile(const Variables& variables);
  // The one that this profile's source_profile names. Throws likewise.
  Profile source() const;

  const std::string& name() const { return name_; }
  const Variables& variables() const { return variables_; }
  // The first of these that is not empty. Names in capitals are variables, and so are those that
  // end in _proxy. Others are the profile's keys, with "s3.KEY" for one that is nested under s3.
  std::string first_of(Names names) const;
  // The same as an absolute path, or empty.
  std::string path_of(Names names) const;
  bool is_on(Names names) const;

  std::string credentials_path() const;
  bool has_keys_in_credentials_file() const { return has_keys_in_credentials_file_; }
  // It differs once one of the files has changed.
  static std::string stamp_of_files(const Variables& variables);

 private:
  Profile(Variables variables, std::string name, std::string_view named_by);

  Variables variables_;
  std::string name_;
  Variables keys_;
  bool has_keys_in_credentials_file_ = false;
};

}  // namespace ckptfs::remote::s3
