// Saves in which each rank calls torch.save() by itself, as verl's model_world_size_8_rank_3.pt.

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/dtensors.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

// A name with a number in it, which may be a rank's.
struct NumberedName {
  std::string_view before;
  std::string_view after;
  uint64_t number = 0;
  size_t digits = 0;

  std::string with(uint64_t other) const {
    return fmt::format("{}{:0{}}{}", before, other, digits, after);
  }
};

// The first number at `from` or later.
std::optional<NumberedName> numbered_from(Name name, size_t from) {
  constexpr std::string_view kNumerals = "0123456789";
  const size_t begin = name.find_first_of(kNumerals, from);
  if (begin == Name::npos) return std::nullopt;
  const size_t end = std::min(name.find_first_not_of(kNumerals, begin), name.size());
  const auto number = number_between("", name.substr(begin, end - begin));
  if (!number) return std::nullopt;
  return NumberedName{name.substr(0, begin), name.substr(end), *number,
                      name[begin] == '0' ? end - begin : 1};
}

std::optional<NumberedName> number_labelled(std::string_view label, Name name) {
  const size_t at = name.find(label);
  if (at == Name::npos) return std::nullopt;
  const auto found = numbered_from(name, at + label.size());
  return found && found->before.size() <= at + label.size() + 1 ? found : std::nullopt;
}

// DeepSpeed's names have two ranks, and rules of their own.
std::optional<NumberedName> rank_in(Name name) {
  return name.find("mp_rank") == Name::npos && !final_name_of(name) && !is_log_file_name(name)
             ? number_labelled("rank", name)
             : std::nullopt;
}

std::optional<uint64_t> world_size_in(Name name) {
  auto size = number_labelled("world_size", name);
  if (const auto rank = rank_in(name); rank && !size && rank->after.substr(0, 4).find("of") == 1) {
    size = number_labelled("of", rank->after);
  }
  return size && rank_in(name) ? std::optional(size->number) : std::nullopt;
}

// The names of one save's files, by rank.
using Ranks = std::map<uint64_t, Name>;

// The name that rank 0 would have, without padding, so that rank 09 and rank 10 agree on it.
std::string save_name_of(const NumberedName& rank) {
  return fmt::format("{}0{}", rank.before, rank.after);
}

// By save_name_of().
std::map<std::string, Ranks> saves_by_ranks_in(const Folder& folder) {
  std::map<std::string, Ranks> saves;
  for (const auto& [name, entry] : folder.entries()) {
    const auto rank = rank_in(name);
    if (!rank || !is_state_name(name)) continue;
    saves[save_name_of(*rank)][rank->number] = name;
  }
  return saves;
}

// Without a count, only neighbours show that these are ranks, and not those of an adapter.
bool is_dense(const Ranks& names) {
  return names.begin()->first <= 1 &&
         std::ranges::any_of(names, [&](auto& one) { return names.contains(one.first + 1); });
}

std::string check_rank_numbers(const Ranks& names) {
  const auto& [lowest, name] = *names.begin();
  const uint64_t highest = names.rbegin()->first;
  const auto world_size = world_size_in(name);
  if (!world_size && !is_dense(names)) return "";
  const uint64_t first = !world_size ? lowest : highest == *world_size && lowest > 0 ? 1 : 0;
  const uint64_t end = world_size ? first + *world_size : highest;
  for (uint64_t rank = first; rank < end; ++rank) {
    if (!names.contains(rank)) {
      return missing(rank_in(name)->with(rank), world_size ? name : names.rbegin()->second);
    }
  }
  return "";
}

// The last one of the same series with a lower step, or null.
const Ranks* save_before(const std::map<std::string, Ranks>& saves, Name first_name) {
  const StepName own = place_in_series(first_name);
  const Ranks* found = nullptr;
  std::vector<uint64_t> found_steps;
  for (const auto& [name, ranks] : saves) {
    StepName other = place_in_series(name);
    if (other.series != own.series || other.steps >= own.steps || other.steps < found_steps) {
      continue;
    }
    found = &ranks;
    found_steps = std::move(other.steps);
  }
  return found;
}

std::string check_loose_ranks(Tree& tree, const std::string& path) {
  const auto rank = rank_in(base_name(path));
  if (!rank) return "";
  const std::string parent(parent_path(path));
  const Folder folder(tree, parent, find_path(tree, parent).ino);
  const auto saves = saves_by_ranks_in(folder);
  const auto own = saves.find(save_name_of(*rank));
  if (own == saves.end()) return "";
  const Ranks& names = own->second;
  if (std::string reason = check_rank_numbers(names); !reason.empty()) return reason;
  if (is_dense(names)) {
    for (const auto& [number, name] : names) {
      std::string reason = why_file_beside_is_incomplete(tree, path, name);
      if (!reason.empty()) return reason;
    }
  }
  const Ranks* earlier = save_before(saves, own->first);
  if (earlier == nullptr || !is_dense(*earlier)) return "";
  // A job that went on with fewer ranks gives each of them more to save.
  const uint64_t usual = folder.view(earlier->begin()->second)->size();
  if (folder.view(base_name(path))->size() > usual + usual / 16) return "";
  for (const auto& [number, name] : *earlier) {
    if (!names.contains(number)) return fmt::format("it has no file like {}", name);
  }
  return "";
}

bool is_later_rank(const Folder& folder, Name name) {
  const auto rank = rank_in(name);
  return rank && rank->number > 0 && folder.has(rank->with(rank->number - 1));
}

bool holds_rank_parts(const Folder& folder, const std::string& name) {
  return std::ranges::any_of(folder.view(name)->layout()->tensors, keys_below_sharded_tensor);
}

// Its files, and those in folders such as rank_3.
std::vector<std::string> paths_of_ranks_in(const Folder& folder) {
  std::vector<std::string> paths = folder.file_names();
  for (const auto& [name, entry] : folder.entries()) {
    const auto own = S_ISDIR(entry.mode) && rank_in(name) ? folder.subfolder(name) : std::nullopt;
    if (!own) continue;
    for (const std::string& file : own->file_names()) paths.push_back(join_path(name, file));
  }
  std::ranges::sort(paths, natural_less);
  return paths;
}

// The files of one role that differ only in their rank, or else in their last number.
std::map<std::string, std::vector<std::string>> rank_series_for(const Folder& folder, Role role) {
  std::map<std::string, std::vector<std::string>> series;
  for (const std::string& name : paths_of_ranks_in(folder)) {
    if (role_of_file(base_name(name)) != role || !is_state_name(base_name(name)) ||
        name.ends_with(".safetensors")) {
      continue;
    }
    auto number = rank_in(name);
    for (size_t at = name.size(); !number && at-- > 0;) {
      if (at == 0 || std::isdigit(static_cast<unsigned char>(name[at - 1])) == 0) {
        number = numbered_from(name, at);
      }
    }
    if (number) series[fmt::format("{}/{}", number->before, number->after)].push_back(name);
  }
  std::erase_if(series, [&](const auto& one) {
    return !world_size_in(one.second[0]) && !holds_rank_parts(folder, one.second[0]);
  });
  return series;
}

std::vector<SharedFile> open_all(const Folder& folder, const std::vector<std::string>& names) {
  std::vector<SharedFile> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(folder.open(name));
  return files;
}

bool add_rank_series(JoinedTag& joined, const Folder& folder, Role role) {
  const auto series = rank_series_for(folder, role);
  if (series.empty()) return false;
  const std::vector<std::string>& names = series.begin()->second;
  if (series.size() > 1) {
    fail(ENOTSUP, "{} and {} are parts of different saves", names[0], series.rbegin()->second[0]);
  }
  const uint64_t world_size = world_size_in(names[0]).value_or(names.size());
  if (names.size() != world_size) {
    fail(ENOENT, "only {} of the {} files like {} are there", names.size(), world_size,
         join_path(folder.path(), names[0]));
  }
  const std::vector<SharedFile> files = open_all(folder, names);
  if (files.size() > 1 && !holds_rank_parts(folder, names[0])) {
    fail(ENOTSUP, "{} does not say which parts of the whole tensors it holds", files[0]->path);
  }
  add_by_role(joined, join_dtensors(files), role);
  if (role == Role::model) {
    joined.source = fmt::format("torch.save by {} rank{}", world_size, world_size == 1 ? "" : "s");
  }
  return true;
}

bool has_all_parts(const Folder& folder, const std::vector<std::string>& names) try {
  return std::ranges::all_of(join_dtensors(open_all(folder, names)), [](const SavedTensor& saved) {
    uint64_t held = 0;
    for (const Piece& piece : saved.tensor.pieces) held += piece.count;
    return held >= saved.tensor.elements();
  });
} catch (const Error& error) {
  if (error.code() != EINVAL && error.code() != ENOTSUP) throw;
  return false;
}

// A mesh lists its ranks. Those that hold only copies need not save.
std::string check_mesh(const Folder& folder) {
  for (const auto& [pattern, names] : rank_series_for(folder, Role::model)) {
    const auto layout = folder.view(names[0])->layout();
    uint64_t ranks = 0;
    for (const formats::Tensor& tensor : layout->tensors) {
      if (is_part_of_mesh(tensor)) ranks = std::max(ranks, tensor.elements());
    }
    if (names.size() < ranks && !has_all_parts(folder, names)) {
      return fmt::format("it has {} of the {} files like {}", names.size(), ranks, names[0]);
    }
  }
  return "";
}

std::string check_ranks(const Folder& folder) {
  for (const auto& [first_name, names] : saves_by_ranks_in(folder)) {
    if (std::string reason = check_rank_numbers(names); !reason.empty()) return reason;
  }
  // The folder above judges the folders of its ranks together.
  return rank_in(folder.name()) ? "" : check_mesh(folder);
}

std::optional<JoinedTag> join_rank_files(const Folder& tag) {
  if (has_usual_model_file(tag)) return std::nullopt;
  // In reinforcement learning, the actor is the model that is being trained.
  const Folder folder = tag.subfolder("actor").value_or(tag);
  JoinedTag joined{.folder = folder.path()};
  if (!add_rank_series(joined, folder, Role::model)) return std::nullopt;
  try {
    add_rank_series(joined, folder, Role::optimizer);
  } catch (const Error& error) {
    joined.optimizer.problem = error.what();
  }
  return joined;
}

bool has_world_size(Name name) {
  return world_size_in(name).has_value();
}

}  // namespace

extern const Framework kRankFiles{
    .is_rank_file = has_world_size,
    .is_part_of_other_file = is_later_rank,
    .why_other_files_fall_short = check_loose_ranks,
    .has_layout =
        [](const Folder& in) {
          return in.has_any([](Name name) { return has_world_size(name) && !is_step_name(name); });
        },
    .why_shards_are_missing = check_ranks,
    .join = join_rank_files,
};

}  // namespace ckptfs::checkpoint
