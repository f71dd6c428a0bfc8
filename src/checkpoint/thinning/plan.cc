#include "checkpoint/thinning/plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/text.h"
#include "checkpoint/candidates.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/elements.h"
#include "checkpoint/joined/join.h"
#include "checkpoint/joined/safetensors_view.h"
#include "checkpoint/names.h"
#include "checkpoint/tag.h"
#include "checkpoint/thinning/saved_values.h"
#include "checkpoint/thinning/sources.h"

namespace ckptfs::checkpoint {
namespace {

uint64_t elements_of(const std::vector<WholeTensor>& tensors, size_t widest) {
  uint64_t count = 0;
  for (const WholeTensor& tensor : tensors)
    count += size_of(tensor.dtype) <= widest ? tensor.elements() : 0;
  return count;
}

std::vector<double> first_values_of(WholeTensor tensor) {
  constexpr uint64_t kCompared = 64;
  std::vector<double> values(std::min(kCompared, tensor.elements()));
  tensor.dtype = DType::f64;
  read_elements(tensor, 0,
                {reinterpret_cast<uint8_t*>(values.data()), values.size() * sizeof(double)});
  return values;
}

// Some optimizers round at random, so the values need only be close. Flat masters have no weights
// of their shape to be compared with.
bool is_master_of_some_weight(const WholeTensor& master, const std::vector<TensorSource>& sources) {
  const auto are_close = [](double wide, double narrow) {
    return !(std::abs(wide - narrow) > std::abs(wide) / 64 + 1e-7);
  };
  const std::vector<double> values = first_values_of(master);
  bool has_candidate = false;
  for (const TensorSource& source : sources) {
    for (const WholeTensor& weight : source.weights) {
      if (weight.shape != master.shape || !is_float(weight.dtype)) continue;
      if (std::ranges::equal(values, first_values_of(weight), are_close)) return true;
      has_candidate = true;
    }
  }
  return !has_candidate && master.shape.size() == 1;
}

// Master weights are state only beside as many narrow weights, which were rounded from them.
void settle_masters(std::vector<TensorSource>& sources) {
  uint64_t narrow = 0;
  uint64_t masters = 0;
  const WholeTensor* largest = nullptr;
  for (const TensorSource& source : sources) {
    narrow += elements_of(source.weights, 2);
    masters += elements_of(source.masters, SIZE_MAX);
    for (const WholeTensor& master : source.masters) {
      if (is_float(master.dtype) && (largest == nullptr || master.elements() > largest->elements()))
        largest = &master;
    }
  }
  // Norms often stay in f32, and flat masters are padded.
  const bool are_state = 10 * narrow >= 9 * masters && largest != nullptr &&
                         is_master_of_some_weight(*largest, sources);
  for (TensorSource& source : sources) {
    source.has_state |= are_state && !source.masters.empty();
    if (are_state) continue;
    for (WholeTensor& master : source.masters) {
      source.weights.emplace_back(std::move(master)).name.insert(0, "master.");
    }
  }
}

bool have_same_values(const WholeTensor& one, const WholeTensor& other) {
  if (one.dtype != other.dtype || one.shape != other.shape) return false;
  for (uint64_t first = 0; first < one.elements(); first += kChunkElements) {
    const uint64_t size = std::min(kChunkElements, one.elements() - first) * size_of(one.dtype);
    Buffer left(size);
    Buffer right(size);
    read_elements(one, first, left.span());
    read_elements(other, first, right.span());
    if (!same_bytes(left.view(), right.view())) return false;
  }
  return true;
}

class ThinningPlanner {
 public:
  ThinningPlanner(const Folder& top, bool is_loose, std::vector<TensorSource> sources)
      : top_(top), is_loose_(is_loose), sources_(std::move(sources)) {}

  ThinningPlan run() && {
    settle_masters(sources_);
    const auto has_weights = [](const TensorSource& one) {
      return one.doubt.empty() && !one.weights.empty();
    };
    if (std::ranges::none_of(sources_, has_weights)) {
      // For all that is known, the weights are among what looks like state.
      for (TensorSource& source : sources_) {
        if (source.doubt.empty() && source.has_state)
          source.doubt = "no weights were found beside it";
      }
    }
    std::vector<TensorSource*> mixed;
    for (TensorSource& source : sources_) {
      const bool changes = source.doubt.empty() && (source.has_state || source.is_sharded);
      if (!changes) {
        leave(source);
      } else if (source.weights.empty()) {
        drop(source);
      } else {
        mixed.push_back(&source);
      }
    }
    for (TensorSource* source : mixed) {
      source->doubt = source->why_not_rewritable;
      if (source->doubt.empty())
        source->doubt = obstacle_to([&] { move_weights(*source, mixed.size() == 1); });
      source->doubt.empty() ? drop(*source) : leave(*source);
    }
    if (is_loose_) return std::move(plan_);
    if (!plan_.dropped.empty()) drop_what_resumes();
    note_large_unknown_files(top_);
    return std::move(plan_);
  }

 private:
  void drop(const TensorSource& source) {
    plan_.dropped.insert(plan_.dropped.end(), source.files.begin(), source.files.end());
  }

  void leave(const TensorSource& source) {
    for (const TagFile& file : source.files) {
      plan_.staying.push_back(file);
      if (!source.doubt.empty()) plan_.unclassified[file.path] = source.doubt;
    }
    if (is_loose_ || !source.doubt.empty() || !parent_path(source.files[0].path).empty()) return;
    for (const WholeTensor& tensor : source.weights) staying_weights_.emplace(tensor.name, &tensor);
  }

  bool is_free(const std::string& path, const TensorSource& source) const {
    return std::ranges::count(plan_.added, path, &ThinningPlan::NewFile::path) == 0 &&
           (!top_.find(path) || std::ranges::count(source.files, path, &TagFile::path) > 0);
  }

  std::string path_for(const TensorSource& source, bool is_alone) const {
    const std::string& own = source.files[0].path;
    const std::string model = view_name_of(Role::model);
    std::vector<std::string> choices;
    const bool leads =
        source.is_sharded ? plan_.added.empty() : is_alone && parent_path(own).empty();
    if (!is_loose_ && leads && (!has_usual_model_file(top_) || own == model))
      choices.push_back(model);
    if (source.is_sharded) {
      if (!leads && !source.folder.empty()) choices.push_back(join_path(source.folder, model));
      choices.emplace_back("other_weights.safetensors");
    } else {
      choices.push_back(join_path(parent_path(own), weights_name_for(base_name(own))));
      choices.push_back(own + ".safetensors");
    }
    const auto free = std::ranges::find_if(choices, [&](const std::string& path) {
      return base_name(path).size() <= NAME_MAX && is_free(path, source);
    });
    if (free == choices.end()) fail(EINVAL, "{} is taken", choices.front());
    return *free;
  }

  // No more open than the files that it is made from, or the folders on the way to them.
  Inode attributes_for(const TensorSource& source) const {
    Inode made = source.files[0].inode;
    for (const TagFile& file : source.files) {
      made.mode &= file.inode.mode;
      made.mtime = std::max(made.mtime, file.inode.mtime);
      for (auto way = parent_path(file.path); !way.empty(); way = parent_path(way)) {
        const uint32_t mode = top_.find(way).value_or(Inode()).mode;
        made.mode &=
            ~(((mode & S_IXGRP) == 0 ? S_IRWXG : 0) | ((mode & S_IXOTH) == 0 ? S_IRWXO : 0));
      }
    }
    return {.mode = made.mode,
            .uid = made.uid,
            .gid = made.gid,
            .atime = made.mtime,
            .mtime = made.mtime};
  }

  // Trainer saves the model beside DeepSpeed's or FSDP's own copy of it.
  void leave_out_staying(std::vector<WholeTensor>& weights) const {
    std::set<std::string> stay;
    for (const WholeTensor& tensor : weights) {
      const auto other = staying_weights_.find(tensor.name);
      if (other != staying_weights_.end() && have_same_values(tensor, *other->second)) {
        stay.insert(tensor.alias_of.empty() ? tensor.name : tensor.alias_of);
      }
    }
    std::erase_if(weights, [&](const WholeTensor& tensor) {
      return stay.contains(tensor.alias_of.empty() ? tensor.name : tensor.alias_of);
    });
  }

  void move_weights(const TensorSource& source, bool is_alone) {
    std::vector<WholeTensor> weights = source.weights;
    require_joinable(weights);
    if (source.is_sharded && has_usual_model_file(top_)) leave_out_staying(weights);
    if (weights.empty()) return;
    const auto metadata =
        source.is_sharded ? formats::SafetensorsMetadata() : metadata_to_keep(source.files[0]);
    plan_.added.push_back({path_for(source, is_alone), attributes_for(source),
                           open_safetensors_view(top_.tree(), std::move(weights), metadata)});
    // verl keeps the configuration and the tokenizer there, and loaders look beside the weights.
    const auto extras = top_.subfolder(join_path(source.folder, "huggingface"));
    if (!source.is_sharded || !extras || plan_.added.size() > 1 || has_model_config(top_)) return;
    for (const std::string& name : extras->file_names()) {
      if (!is_state_name(name) && !name.ends_with(".index.json") && is_free(name, source))
        add_copy(name, *extras->open(name));
    }
  }

  void add_copy(std::string path, const TagFile& file) {
    plan_.added.push_back({std::move(path), attributes_for({.files = {file}}), file.view});
  }

  // With these, Trainer would take the tag and go on with a new optimizer, without a word.
  void drop_what_resumes() {
    const bool had_deepspeed = std::ranges::any_of(
        plan_.dropped, [](const TagFile& file) { return file.path.ends_with("_model_states.pt"); });
    for (const auto& [name, entry] : top_.entries()) {
      if (!S_ISREG(entry.mode)) continue;
      if (had_deepspeed && is_one_of(name, {"latest", "zero_to_fp32.py"})) {
        plan_.dropped.push_back(*top_.open(name));
      } else if (ask_frameworks(&Framework::is_resume_file, name)) {
        // It has the run's losses and scores too.
        const std::string other = std::string(name).insert(name.rfind('.'), ".thinned");
        plan_.dropped.push_back(*top_.open(name));
        if (!top_.has(other)) add_copy(other, plan_.dropped.back());
      }
    }
  }

  void note_large_unknown_files(const Folder& folder) {
    for (const auto& [name, entry] : folder.entries()) {
      const std::string path = join_path(folder.path(), name);
      if (const auto inner = S_ISDIR(entry.mode) ? folder.subfolder(name) : std::nullopt) {
        note_large_unknown_files(*inner);
      }
      if (!S_ISREG(entry.mode) || folder.tree().attributes(entry.ino).size < kMiB) continue;
      const bool is_known = is_log_file_name(name) ||
                            has_word(name, {"json", "txt", "model", "tokenizer"}) ||
                            std::ranges::count(plan_.dropped, path, &TagFile::path) > 0 ||
                            std::ranges::count(plan_.staying, path, &TagFile::path) > 0;
      if (!is_known) plan_.unclassified.emplace(path, "it is not known as weights or as state");
    }
  }

  const Folder& top_;
  const bool is_loose_;
  std::vector<TensorSource> sources_;
  std::map<std::string, const WholeTensor*> staying_weights_;  // of the top folder, by name
  ThinningPlan plan_;
};

}  // namespace

ThinningRecord ThinningPlan::record() const {
  ThinningRecord made{.unclassified = unclassified};
  for (const TagFile& file : dropped) made.dropped.push_back(file.path);
  for (const NewFile& file : added) made.added.emplace(file.path, file.bytes->size());
  return made;
}

ThinningPlan plan_thinning(Tree& tree, Ino tag) {
  const Folder top = Folder::watched(tree, tag);
  return ThinningPlanner(top, false, sources_in(top)).run();
}

ThinningPlan plan_thinning(Tree& tree, Ino directory, std::span<const std::string> names) {
  const Folder top = Folder::watched(tree, directory);
  return ThinningPlanner(top, true, sources_among(top, names)).run();
}

}  // namespace ckptfs::checkpoint
