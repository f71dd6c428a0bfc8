#include "checkpoint/thinning/sources.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "checkpoint/candidates.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/join.h"
#include "checkpoint/joined/saved_tensors.h"
#include "checkpoint/names.h"
#include "checkpoint/thinning/saved_values.h"
#include "formats/findings.h"

namespace ckptfs::checkpoint {
namespace {

bool has_moment_word(std::string_view name) {
  return has_word(name, {"exp", "moment", "moments", "momentum", "velocity", "m", "v", "mu", "nu",
                         "step", "trace", "grad", "square", "acc", "accumulator"});
}

// Some optimizers and callbacks keep a copy of the model.
bool is_copy_of_model(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  if (is_one_of(last, {"exp_avg", "exp_avg_sq", "momentum_buffer", "step"})) return false;
  return has_word(name, {"ema", "emas", "swa", "average", "averaged", "shadow", "polyak"}) ||
         last == "ax" || name.find("model_state") != name.npos;
}

bool is_master_in_optimizer(std::string_view name) {
  const bool is_master = role_of_tensor("", name) == Role::master ||
                         name.starts_with("fp32_param") || name.starts_with("param.");
  return is_master && !is_copy_of_model(name);
}

// As in a model that has a module called "optimizer".
bool is_named_like_a_parameter(std::string_view name) {
  return is_one_of(name.substr(name.rfind('.') + 1),
                   {"weight", "bias", "running_mean", "running_var"}) &&
         !has_moment_word(name);
}

// Counters, scores and the bytes of a random generator are not.
bool may_be_learned(DType type, uint64_t elements) {
  return is_float(type) && elements > 1;
}

void use_trained_type(WholeTensor& tensor) {
  if (!tensor.trained_as || !is_float(*tensor.trained_as)) return;
  tensor.dtype = *tensor.trained_as;
  // The values that the model had, where they were saved beside their masters.
  const auto own = std::ranges::find_if(tensor.replicas, [&](const Piece& piece) {
    return piece.stored->dtype == tensor.dtype && piece.count == tensor.elements();
  });
  const auto is_master = [&](const Piece& piece) { return piece.stored->dtype != tensor.dtype; };
  if (own != tensor.replicas.end() && std::ranges::any_of(tensor.pieces, is_master)) {
    tensor.pieces = {*own};
  }
}

// `named` is what the name of the file or folder says that it holds.
void sort_tensors(JoinedTag joined, Role named, TensorSource& source) {
  const bool masters_are_the_model = std::ranges::any_of(
      joined.model.tensors, [](const WholeTensor& one) { return one.trained_as.has_value(); });
  for (WholeTensor& tensor : joined.model.tensors) {
    const std::string_view full =
        tensor.pieces.empty() ? tensor.name : tensor.pieces[0].stored->name;
    const bool is_models = has_word(full.substr(0, full.find('.')), {"model", "module"}) &&
                           !has_moment_word(tensor.name);
    if (named == Role::master) {
      source.masters.push_back(std::move(tensor));
    } else if (named != Role::optimizer || is_models || is_copy_of_model(tensor.name) ||
               is_named_like_a_parameter(tensor.name)) {
      use_trained_type(source.weights.emplace_back(std::move(tensor)));
    } else {
      source.has_state = true;
    }
  }
  for (WholeTensor& tensor : joined.optimizer.tensors) {
    if (is_master_in_optimizer(tensor.name)) {
      source.masters.push_back(std::move(tensor));
    } else if (is_copy_of_model(tensor.name) || is_named_like_a_parameter(tensor.name)) {
      source.weights.emplace_back(std::move(tensor)).name.insert(0, "optimizer.");
    } else {
      source.has_state = true;
    }
  }
  for (WholeTensor& tensor : joined.bookkeeping) {
    if (may_be_learned(tensor.dtype, tensor.elements()) || is_copy_of_model(tensor.name)) {
      source.weights.push_back(std::move(tensor));
    }
  }
  source.has_state |= masters_are_the_model;
  if (!masters_are_the_model)
    std::ranges::move(joined.master.tensors, std::back_inserter(source.masters));
}

// What a safetensors file could not carry over.
std::string why_tensors_are_not_all(const TagFile& file) {
  const formats::Layout& layout = *file.layout;
  const uint64_t size = file.view->size();
  uint64_t explained = kMiB + size / 1000 + 4 * kKiB * layout.tensors.size();
  for (const formats::Region& region : layout.regions) explained += region.size;
  if (explained < size) return "much of it is no tensor";
  if (holds_pickled_arrays(file)) return "it holds NumPy arrays or bytes beside its tensors";
  for (const formats::Tensor& tensor : layout.tensors) {
    if (!tensor.foreign_type.empty() && layout.format != "safetensors") {
      return fmt::format("{} is of the type {}", formats::quoted_name(tensor.name),
                         tensor.foreign_type);
    }
  }
  return "";
}

bool is_bookkeeping_file(std::string_view name) {
  return role_of_file(name) == Role::other && is_companion_name(name) &&
         !name.starts_with("training_args");
}

void read_one_file(const SharedFile& file, TensorSource& source) {
  const std::string_view name = base_name(file->path);
  const formats::Layout& layout = *file->layout;
  if (layout.format.empty()) fail(EINVAL, "its format is not one that ckptfs reads");
  require_all_tensors(*file);
  const auto is_learned = [](const formats::Tensor& one) {
    return may_be_learned(one.dtype, one.elements());
  };
  const Role named = role_of_file(name);
  if (is_bookkeeping_file(name) && std::ranges::none_of(layout.tensors, is_learned)) {
    // A pickled scaler may be one for the model's inputs.
    source.has_state = !name.ends_with(".pkl") || name.starts_with("random_states");
    return;
  }
  source.has_state = named == Role::optimizer && layout.tensors.empty();
  std::vector<SavedTensor> tensors;
  source.why_not_rewritable = obstacle_to([&] { tensors = whole_tensors_in(file); });
  if (!source.why_not_rewritable.empty()) {
    for (const formats::Tensor& stored : layout.tensors)
      tensors.push_back({whole_tensor(file, stored), stored.path});
  } else if (parse_shard_name(name) || has_word(file->path, {"rank"})) {
    source.why_not_rewritable = "it may be one of several shards";
  } else if (is_one_of(layout.format, {"hdf5", "keras"})) {
    source.why_not_rewritable = "Keras could not load its weights from another file";
  } else {
    source.why_not_rewritable = why_tensors_are_not_all(*file);
  }
  for (SavedTensor& saved : tensors) {
    // Paddle saves bf16 under that type.
    if (saved.tensor.dtype == DType::u16 && name.find(".pd") != name.npos)
      saved.tensor.dtype = DType::bf16;
  }
  JoinedTag joined;
  add_by_role(joined, std::move(tensors), Role::model);
  sort_tensors(std::move(joined), named, source);
}

TensorSource source_of_file(const Folder& folder, const std::string& name, const Inode& inode) {
  TensorSource source;
  source.files.push_back({.path = join_path(folder.path(), name), .inode = inode});
  source.doubt = obstacle_to([&] {
    const SharedFile file = folder.open(name);
    source.files[0] = *file;
    read_one_file(file, source);
  });
  return source;
}

class SourceSearch {
 public:
  std::vector<TensorSource> run(const Folder& tag) && {
    list(tag);
    for (const Folder& folder : folders_) add_shards(folder);
    for (const Folder& folder : folders_) {
      for (const auto& [name, inode] : regular_files_in(folder)) {
        if (!is_taken(folder, name) && is_state_file(folder.tree(), name, inode)) {
          sources_.push_back(source_of_file(folder, name, inode));
        }
      }
    }
    return std::move(sources_);
  }

 private:
  // Each stored tensor that a join has used, by its file's path and its place there.
  using Places = std::map<std::string, std::set<uint64_t>>;

  static std::vector<std::pair<std::string, Inode>> regular_files_in(const Folder& folder) {
    std::vector<std::pair<std::string, Inode>> files;
    for (const auto& [name, entry] : folder.entries()) {
      if (S_ISREG(entry.mode)) files.emplace_back(name, folder.tree().attributes(entry.ino));
    }
    return files;
  }

  static bool is_part_of_shards(std::string_view name) {
    return ask_frameworks(&Framework::is_rank_file, name) || name.ends_with(".metadata");
  }

  bool is_taken(const Folder& folder, std::string_view name) const {
    return taken_.contains(join_path(folder.path(), name));
  }

  void list(const Folder& folder) {
    folders_.push_back(folder);
    for (const auto& [name, entry] : folder.entries()) {
      if (!S_ISDIR(entry.mode) || name.starts_with('.') || is_log_folder_name(name)) continue;
      if (const auto inner = folder.subfolder(name)) list(*inner);
    }
  }

  static Places places_used_by(const JoinedTag& joined) {
    Places places;
    for (const auto* tensors : {&joined.model.tensors, &joined.master.tensors,
                                &joined.optimizer.tensors, &joined.bookkeeping}) {
      for (const WholeTensor& tensor : *tensors) {
        for (const auto* pieces : {&tensor.pieces, &tensor.replicas}) {
          for (const Piece& piece : *pieces) places[piece.file->path].insert(piece.stored->offset);
        }
      }
    }
    return places;
  }

  // Such as an average that a script added to DeepSpeed's own state.
  static void require_all_joined(const TagFile& file, const Places& places) {
    require_all_tensors(file);
    const auto used = places.find(file.path);
    for (const formats::Tensor& stored : file.layout->tensors) {
      const bool is_joined = used != places.end() && used->second.contains(stored.offset);
      if (is_joined || !may_be_learned(stored.dtype, stored.elements())) continue;
      const Role role = role_of_tensor(base_name(file.path), stored.name);
      if (role != Role::model && !is_copy_of_model(stored.name)) continue;
      fail(EINVAL, "{} in {} is no part of the joined model", formats::quoted_name(stored.name),
           file.path);
    }
  }

  // Takes the files that were joined, and the other files of ranks beside them.
  void take_files(const Places& places, const Folder& own, TensorSource& source) {
    std::set<std::string_view> used{own.path()};
    for (const auto& [path, offsets] : places) used.insert(parent_path(path));
    for (const Folder& folder : folders_) {
      if (!used.contains(folder.path())) continue;
      for (const auto& [name, inode] : regular_files_in(folder)) {
        const std::string path = join_path(folder.path(), name);
        if ((places.contains(path) || is_part_of_shards(name)) && taken_.insert(path).second) {
          source.files.push_back({.path = path, .inode = inode});
        }
      }
    }
  }

  void add_shards(const Folder& folder) {
    if (folder.has_any([&](Name name) { return is_taken(folder, name); })) return;
    TensorSource source{.is_sharded = true};
    std::optional<JoinedTag> joined;
    source.doubt = obstacle_to([&] {
      joined = join_shards(folder);
      if (joined && !joined->model.problem.empty()) throw Error(EINVAL, joined->model.problem);
    });
    if (!joined && source.doubt.empty()) return;
    const Places places = joined ? places_used_by(*joined) : Places();
    take_files(places, folder, source);
    if (source.files.empty()) return;
    if (source.doubt.empty()) {
      source.doubt = obstacle_to([&] {
        for (TagFile& file : source.files) {
          file = *folders_.front().open(file.path);
          if (file.path.ends_with(".metadata")) continue;
          require_all_joined(file, places);
          if (source.why_not_rewritable.empty())
            source.why_not_rewritable = why_tensors_are_not_all(file);
        }
        source.folder = joined->folder;
        sort_tensors(std::move(*joined), role_of_file(folder.name()), source);
      });
    }
    sources_.push_back(std::move(source));
  }

  std::vector<Folder> folders_;  // each before those in it
  std::set<std::string> taken_;
  std::vector<TensorSource> sources_;
};

}  // namespace

std::vector<TensorSource> sources_in(const Folder& tag) {
  return SourceSearch().run(tag);
}

std::vector<TensorSource> sources_among(const Folder& folder, std::span<const std::string> names) {
  std::vector<TensorSource> sources;
  for (const std::string& name : names) {
    const auto entry = folder.entries().find(name);
    if (entry == folder.entries().end() || !S_ISREG(entry->second.mode)) continue;
    sources.push_back(source_of_file(folder, name, folder.tree().attributes(entry->second.ino)));
  }
  return sources;
}

}  // namespace ckptfs::checkpoint
