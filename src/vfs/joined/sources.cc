#include "vfs/joined/sources.h"

#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "vfs/joined/coverage.h"
#include "vfs/joined/deepspeed.h"
#include "vfs/joined/distributed.h"
#include "vfs/joined/whole_files.h"

namespace ckptfs::joined {
namespace {

constexpr std::array kSourceReaders{
    SourceReader{read_deepspeed},
    SourceReader{read_distributed},
    SourceReader{read_whole_files},
};

constexpr std::string_view kLatestFile = "latest";

std::string first_file_of(const Tensor& tensor) {
  return tensor.pieces.empty() ? "another file" : tensor.pieces[0].file->path;
}

void check_tensor_set(TensorSet& set) {
  try {
    std::unordered_map<std::string_view, const Tensor*> by_name;
    for (Tensor& tensor : set.tensors) {
      const auto [other, is_new] = by_name.emplace(tensor.name, &tensor);
      if (!is_new) {
        fail(EINVAL, "two tensors are named {}, in {} and in {}", formats::quoted_name(tensor.name),
             first_file_of(*other->second), first_file_of(tensor));
      }
      check_coverage(tensor);
    }
  } catch (const Error& error) {
    if (set.problem.empty()) set.problem = error.what();
  }
  if (!set.problem.empty()) set.tensors.clear();
}

Checkpoint checked(Checkpoint checkpoint, const Folder& folder) {
  checkpoint.folder = folder.path();
  for (const Part part : kParts) check_tensor_set(checkpoint.set(part));
  return checkpoint;
}

std::optional<Checkpoint> ask_readers(const Folder& folder) {
  for (const SourceReader read : kSourceReaders) {
    if (auto checkpoint = read(folder)) return checked(std::move(*checkpoint), folder);
  }
  return std::nullopt;
}

std::string latest_name_in(const Folder& folder) {
  std::string name = folder.read_text(kLatestFile, 4 * kKiB);
  constexpr std::string_view kSpace = " \t\r\n";
  name.erase(name.find_last_not_of(kSpace) + 1);
  return name.erase(0, name.find_first_not_of(kSpace));
}

std::optional<Folder> follow_latest(const Folder& folder) {
  if (!folder.has_file(kLatestFile)) return std::nullopt;
  const std::string name = latest_name_in(folder);
  auto tag = name.empty() ? std::nullopt : folder.subfolder(name);
  if (!tag) {
    fail(ENOENT, "{} names {}, which is not a folder beside it",
         join_path(folder.path(), kLatestFile), formats::quoted_name(name));
  }
  return tag;
}

// A run's `latest` may name a Hugging Face checkpoint, whose own names the DeepSpeed tag.
std::optional<Checkpoint> find_through_latest(const Folder& folder, int hops_left) {
  std::optional<Folder> latest;
  try {
    latest = follow_latest(folder);
  } catch (const Error&) {
    // People delete the DeepSpeed tag inside a Hugging Face checkpoint, and keep the model.
    if (!folder.has_file("config.json") && !folder.has_file("adapter_config.json")) throw;
    if (auto own = read_whole_files(folder)) return checked(std::move(*own), folder);
    throw;
  }
  if (!latest) return ask_readers(folder);
  if (hops_left == 0) fail(ELOOP, "its {} files lead in a circle", kLatestFile);
  if (auto checkpoint = find_through_latest(*latest, hops_left - 1)) return checkpoint;
  fail(ENOENT, "the file {} names {}, which holds no checkpoint", kLatestFile, latest->path());
}

}  // namespace

std::optional<Checkpoint> find_checkpoint(const Folder& folder) {
  constexpr int kMostHops = 8;
  return find_through_latest(folder, kMostHops);
}

Checkpoint join_folder(const Folder& folder) {
  if (auto checkpoint = find_checkpoint(folder)) return std::move(*checkpoint);
  fail(ENOENT, "it holds no model; name a tag, or a file with tensors");
}

Checkpoint join_file(const Folder& folder, const std::string& name) {
  return checked(read_named_file(folder, name), folder);
}

}  // namespace ckptfs::joined
