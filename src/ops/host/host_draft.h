#pragma once

#include <filesystem>

namespace ckptfs::ops {

// Makes files and folders on the machine appear whole or not at all, as Draft does in the tree.
// Build them in path(), a hidden private folder, and publish() each; destruction removes the rest.
// Not thread-safe.
class HostDraft {
 public:
  // For things that will lie in `folder`, which is made if it is missing.
  explicit HostDraft(std::filesystem::path folder);
  HostDraft(const HostDraft&) = delete;
  HostDraft& operator=(const HostDraft&) = delete;
  ~HostDraft();

  const std::filesystem::path& path() const { return path_; }
  // Durably moves `name`, whose contents the caller has synced. Throws EEXIST if it is taken.
  void publish(const std::string& name) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path path_;
};

// Throws EEXIST if the machine has anything at `path`, even a broken link.
void require_unused_host_path(const std::filesystem::path& path);

}  // namespace ckptfs::ops
