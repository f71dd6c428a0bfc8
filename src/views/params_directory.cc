#include <sys/stat.h>

#include "base/error.h"
#include "base/recent_values.h"
#include "checkpoint/frameworks/framework.h"
#include "vfs/tree.h"
#include "views/hidden_directories.h"
#include "views/parameter_file.h"
#include "views/parameter_names.h"

namespace ckptfs {
namespace {

// Each path is looked up afresh from .params down, so the names must outlive the nodes.
std::shared_ptr<const ParameterNames> names_in(
    const std::shared_ptr<const formats::Layout>& layout) {
  constexpr size_t kKeptTables = 4;
  static RecentValues<std::shared_ptr<const formats::Layout>, ParameterNames> tables(kKeptTables);
  return tables.get(layout, [&] { return ParameterNames(layout->tensors); });
}

// The parameter files of one stored file.
class TensorFolder final : public VirtualNode {
 public:
  TensorFolder(checkpoint::TagFile source, uint64_t names_identity)
      : source_(std::move(source)), version_(source_.identity ^ names_identity) {}

  bool is_directory() const override { return true; }
  Ino source() const override { return source_.inode.ino; }
  uint64_t version() const override { return version_; }

  std::vector<Child> list() const override {
    const auto names = names_in(source_.layout);
    std::vector<Child> children;
    children.reserve(names->stems().size());
    for (const std::string& stem : names->stems())
      children.push_back({stem + std::string(kNpySuffix)});
    return children;
  }

  std::shared_ptr<const VirtualNode> child(std::string_view name) const override {
    const bool is_npy = name.ends_with(kNpySuffix);
    if (!is_npy && !name.ends_with(kSafetensorsSuffix)) return nullptr;
    const auto index = names_in(source_.layout)->find(name.substr(0, name.rfind('.')));
    if (!index) return nullptr;
    return open_parameter_file(source_, *index,
                               is_npy ? ParameterFormat::npy : ParameterFormat::safetensors);
  }

 private:
  const checkpoint::TagFile source_;
  const uint64_t version_;
};

// A stored folder as it is now.
class MirrorFolder final : public VirtualNode {
 public:
  MirrorFolder(Tree& tree, Ino directory) : tree_(tree), directory_(directory) {}

  bool is_directory() const override { return true; }
  Ino source() const override { return directory_; }
  uint64_t version() const override { return directory_; }

  std::vector<Child> list() const override {
    std::vector<Child> children;
    for (DirectoryEntry& entry : tree_.list(directory_)) {
      if (is_listed(entry)) children.push_back({std::move(entry.name), S_IFDIR});
    }
    return children;
  }

  std::shared_ptr<const VirtualNode> child(std::string_view name) const override {
    if (is_hidden_name(name)) return nullptr;
    const std::optional<Inode> inode = tree_.lookup(directory_, name);
    if (!inode || Tree::is_virtual(inode->ino)) return nullptr;
    if (S_ISDIR(inode->mode)) return open_params_directory(tree_, inode->ino);
    std::optional<checkpoint::TagFile> source = with_tensors(name, *inode);
    if (!source) return nullptr;
    const uint64_t names_identity =
        ask_frameworks(&checkpoint::Framework::name_tensors, tree_, directory_, *source);
    return std::make_shared<TensorFolder>(std::move(*source), names_identity);
  }

 private:
  std::optional<checkpoint::TagFile> with_tensors(std::string_view name, const Inode& inode) const {
    if (!S_ISREG(inode.mode)) return std::nullopt;
    checkpoint::TagFile source = checkpoint::open_tag_file(tree_, std::string(name), inode);
    if (source.layout->tensors.empty()) return std::nullopt;
    return source;
  }

  bool is_listed(const DirectoryEntry& entry) const {
    try {
      return S_ISDIR(entry.mode) ||
             with_tensors(entry.name, {.ino = entry.ino, .mode = entry.mode});
    } catch (const Error& error) {
      // A file that cannot be read must not hide its neighbours. Opening it reports the error.
      return error.code() != ENOENT;
    }
  }

  Tree& tree_;
  const Ino directory_;
};

}  // namespace

std::shared_ptr<const VirtualNode> open_params_directory(Tree& tree, Ino directory) {
  return std::make_shared<MirrorFolder>(tree, directory);
}

}  // namespace ckptfs
