#pragma once

#include "ops/draft.h"
#include "ops/tensors/chunk_runner.h"
#include "ops/tensors/name_filter.h"

namespace ckptfs::ops {

// A tensor of the first tag, with its counterparts.
struct LineupRow {
  // One for each tag, in order. The first is always there.
  std::vector<std::optional<TagTensor>> in;
  // The names of tied tensors and views that change with it, and so have no row of their own.
  std::vector<std::string> followers;

  const TagTensor& own() const { return *in.front(); }  // NOLINT(*-unchecked-optional-access)
};

// The chosen tensors of several tags, side by side, for making a new tag from the first. It holds
// the tags, and must not outlive their tree or the runner. Not thread-safe.
class Lineup {
 public:
  // Throws if a file cannot be read in full, nothing of a float type is chosen, or the first tag's
  // sharing of storage contradicts the filter or the other tags.
  Lineup(Tree& tree, const std::vector<std::string>& paths, const NameFilter& filter,
         ChunkRunner& runner);
  Lineup(const Lineup&) = delete;
  Lineup& operator=(const Lineup&) = delete;

  const Tag& tag(size_t input) const { return tags_[input]; }
  const std::vector<LineupRow>& rows() const { return rows_; }
  // The chosen tensors of a later tag that the first lacks.
  const std::vector<TagTensor>& extras(size_t input) const { return extras_[input]; }

  // Throws, naming the tensor, unless that tag has it as a float tensor of the same shape.
  const TagTensor& counterpart(const LineupRow& row, size_t input) const;
  // Whether shapes and bits agree. Floats of two types are compared by value.
  bool same_values(const TagTensor& a, const TagTensor& b) const;

  // Sorts out a row that is not computed with, and counts it if the result drops a difference. Only
  // integers may differ: it throws for a quantized or otherwise foreign type that does.
  bool keep_unless_float(const LineupRow& row);
  // What the user should know about the tensors that were passed over.
  std::vector<std::string> remarks() const;

 private:
  void add_rows(std::span<const TagTensor> chosen, std::vector<LineupRow> rows);
  bool follows(const LineupRow& view, LineupRow& owner) const;

  ChunkRunner& runner_;
  std::vector<Tag> tags_;
  std::vector<LineupRow> rows_;
  std::vector<std::vector<TagTensor>> extras_;
  std::vector<TagTensor> differing_integers_;
  std::vector<std::string> idle_excludes_;
};

}  // namespace ckptfs::ops
