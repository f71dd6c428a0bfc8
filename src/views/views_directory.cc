#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "base/mutex.h"
#include "base/text.h"
#include "checkpoint/joined/join.h"
#include "checkpoint/joined/safetensors_view.h"
#include "views/hidden_directories.h"

namespace ckptfs {
namespace {

constexpr std::string_view kViewErrorsName = "errors.txt";

// A folder's views at one moment. Immutable.
struct JoinedViews {
  struct View {
    std::shared_ptr<const FileView> bytes;  // null if there is a problem
    std::string problem;
  };

  checkpoint::Folder folder;
  Ino source = 0;
  uint64_t version = 0;
  std::map<std::string, View, std::less<>> by_name;

  std::string errors() const {
    std::string text;
    for (const auto& [name, view] : by_name) {
      if (!view.bytes) text += fmt::format("{}: {}\n", name, printable(view.problem));
    }
    return text;
  }
};

JoinedViews::View make_view(Tree& tree, checkpoint::TensorSet set) {
  if (!set.problem.empty()) return {.problem = set.problem};
  try {
    return {checkpoint::open_safetensors_view(tree, std::move(set.tensors))};
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

JoinedViews make_views(Tree& tree, Ino directory) {
  JoinedViews views{.folder = checkpoint::Folder::watched(tree, directory)};
  checkpoint::JoinedTag joined;
  try {
    joined = checkpoint::join_folder(views.folder).value_or(checkpoint::JoinedTag());
  } catch (const Error& error) {
    for (const checkpoint::Role role : checkpoint::kJoinedRoles)
      joined.set(role).problem = error.what();
  }
  // Links and indexes can lead anywhere, so a view is as private as all that is behind it.
  const std::optional<Ino> lender = views.folder.most_private();
  views.source = lender.value_or(directory);
  for (const checkpoint::Role role : checkpoint::kJoinedRoles) {
    checkpoint::TensorSet& set = joined.set(role);
    if (!lender) set.problem = "its files are private to different users";
    if (set.tensors.empty() && set.problem.empty()) continue;
    views.by_name[view_name_of(role)] = make_view(tree, std::move(set));
  }
  views.version = views.folder.fingerprint();
  return views;
}

// Each path is looked up afresh, so a join is reused for as long as a file made from it is in use.
// Holding it any longer would keep deleted shards on disk.
std::shared_ptr<const JoinedViews> current_views(Tree& tree, Ino directory) {
  static Guarded<std::map<std::pair<const Tree*, Ino>, std::weak_ptr<const JoinedViews>>> in_use;
  std::shared_ptr<const JoinedViews> views;
  {
    const auto all = in_use.lock();
    std::erase_if(*all, [](const auto& entry) { return entry.second.expired(); });
    views = (*all)[{&tree, directory}].lock();
  }
  if (views && views->folder.is_unchanged()) return views;
  views = std::make_shared<const JoinedViews>(make_views(tree, directory));
  (*in_use.lock())[{&tree, directory}] = views;
  return views;
}

class ViewFile final : public VirtualNode {
 public:
  ViewFile(std::shared_ptr<const JoinedViews> views, const JoinedViews::View& view)
      : views_(std::move(views)), view_(view) {}

  bool is_directory() const override { return false; }
  Ino source() const override { return views_->source; }
  uint64_t version() const override { return views_->version; }
  uint64_t size() const override { return view_.bytes->size(); }
  Slices read(uint64_t offset, uint64_t size) const override {
    return view_.bytes->read_slices(offset, size, &ahead_);
  }

 private:
  const std::shared_ptr<const JoinedViews> views_;
  const JoinedViews::View& view_;
  mutable ReadAhead ahead_;
};

class ViewErrorsFile final : public VirtualNode {
 public:
  ViewErrorsFile(Ino source, std::string text) : source_(source), text_(std::move(text)) {}

  bool is_directory() const override { return false; }
  Ino source() const override { return source_; }
  uint64_t version() const override { return hash64(text_); }
  uint64_t size() const override { return text_.size(); }
  Slices read(uint64_t offset, uint64_t size) const override {
    if (offset >= text_.size()) return {};
    const std::string_view role = std::string_view(text_).substr(offset, size);
    Buffer bytes(role.size());
    copy_bytes(bytes_of(role), bytes.data());
    return {slice_of(std::move(bytes))};
  }

 private:
  const Ino source_;
  const std::string text_;
};

class ViewsFolder final : public VirtualNode {
 public:
  ViewsFolder(Tree& tree, Ino directory) : tree_(tree), directory_(directory) {}

  bool is_directory() const override { return true; }
  Ino source() const override { return directory_; }
  uint64_t version() const override { return directory_; }

  std::vector<Child> list() const override {
    const auto views = current_views(tree_, directory_);
    std::vector<Child> children;
    if (!views->errors().empty()) children.push_back({std::string(kViewErrorsName)});
    for (const auto& [name, view] : views->by_name) {
      if (view.bytes) children.push_back({name});
    }
    return children;
  }

  std::shared_ptr<const VirtualNode> child(std::string_view name) const override {
    if (name != kViewErrorsName && !name.ends_with(".safetensors")) return nullptr;
    const auto views = current_views(tree_, directory_);
    if (name == kViewErrorsName) {
      std::string text = views->errors();
      return text.empty() ? nullptr
                          : std::make_shared<ViewErrorsFile>(views->source, std::move(text));
    }
    const auto found = views->by_name.find(name);
    if (found == views->by_name.end()) return nullptr;
    if (!found->second.bytes) fail(EIO, "{} cannot be made: {}", name, found->second.problem);
    return std::make_shared<ViewFile>(views, found->second);
  }

 private:
  Tree& tree_;
  const Ino directory_;
};

}  // namespace

std::shared_ptr<const VirtualNode> open_views_directory(Tree& tree, Ino directory) {
  return std::make_shared<ViewsFolder>(tree, directory);
}

}  // namespace ckptfs
