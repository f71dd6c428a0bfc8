#pragma once

#include "ops/draft.h"
#include "ops/host/host_draft.h"

namespace ckptfs::ops {

// A file that appears whole or not at all: destruction before publish() removes it. Not
// thread-safe.
class OutputFile {
 public:
  // An absolute path is on the machine, any other in the tree. Throws EEXIST if it exists.
  static std::unique_ptr<OutputFile> create(Tree& tree, const std::string& path);
  virtual ~OutputFile() = default;

  virtual void write(uint64_t offset, ByteView bytes) = 0;
  // Durably gives it its name.
  virtual void publish(const Progress& progress) = 0;
};

// New files in one folder, which appear together: destruction before publish() removes them all.
// A folder that does not exist yet appears in one step. Not thread-safe.
class OutputFolder {
 public:
  // An absolute path is on the machine, any other in the tree.
  OutputFolder(Tree& tree, std::string folder);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  // In the folder, or among those that were added.
  bool exists(const std::string& name) const;
  // Throws EEXIST if it exists.
  OutputFile& add(const std::string& name);
  // Durably, and in the order in which they were added. Returns their paths.
  std::vector<std::string> publish(const Progress& progress);

 private:
  bool is_on_machine() const { return folder_.starts_with('/'); }
  std::filesystem::path host_folder() const;  // without a slash at its end
  void remove_published();

  Tree& tree_;
  const std::string folder_;
  std::string building_in_;  // `folder_`, or a hidden folder that will become it
  std::optional<Draft> draft_;
  std::optional<HostDraft> host_draft_;
  std::vector<std::pair<std::string, std::unique_ptr<OutputFile>>> files_;
  size_t published_ = 0;
  bool is_done_ = false;
};

}  // namespace ckptfs::ops
