#pragma once

// The syntax of ~/.aws/config and ~/.aws/credentials.
//
// It is INI with one level of nesting by indentation. inih cannot read it safely: it cuts a
// section's name at 49 bytes, which merges profiles with long names, and it gives the keys under a
// mistyped header to the profile above.

#include "remote/objects/object_store.h"

namespace ckptfs::remote::s3 {

struct AwsSection {
  Variables values;     // by lower-case key, with "s3.KEY" for one that is nested under s3
  std::string problem;  // names its first odd line, if it has one
};

// `[profile  "a b"]` has the name "profile a b". Lines above the first header are under "".
using AwsSections = std::map<std::string, AwsSection, std::less<>>;

// A missing file is empty. Throws if it cannot be read.
AwsSections read_aws_file(const std::string& path);
// For a file of settings, or one that holds a token. Throws if it cannot be read.
std::string read_small_file(const std::string& path);

std::string_view trimmed(std::string_view text);

}  // namespace ckptfs::remote::s3
