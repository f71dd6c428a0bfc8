#pragma once

// Whether one checkpoint can warm-start the model that another was saved from. docs/sharded.md has
// the rules.

#include "ops/tensors/chunk_runner.h"
#include "ops/tensors/name_filter.h"
#include "ops/transfer/zch_placement.h"
#include "ops/transfer/zch_tables.h"

namespace ckptfs::ops {

// From best to worst.
enum class Verdict : uint8_t { copy, rebucket, incompatible };

// A setting of TorchRec's modules. The first entry whose glob matches a table counts.
template <typename T>
using TableSetting = std::vector<std::pair<std::string, T>>;

struct ModuleSettings {
  TableSetting<uint64_t> buckets;
  TableSetting<uint64_t> input_hash_size;
  TableSetting<uint64_t> max_probe;
  TableSetting<double> reserved_percent;
};

struct ComparisonOptions {
  std::string source;
  std::string target;
  NameFilter filter;  // the others keep the target's values
  ModuleSettings source_settings;
  ModuleSettings target_settings;
  std::vector<RowOwner> owners;
  bool rehash = false;
  StageProgress progress;
};

struct TensorMatch {
  enum class Status : uint8_t { copy, cast, move, keep, extra, missing, shape, type };
  Status status = Status::copy;
  const WholeTensor* source = nullptr;  // either may be null
  const WholeTensor* target = nullptr;

  const std::string& name() const { return (target != nullptr ? target : source)->name; }
  bool is_obstacle() const { return status >= Status::missing; }
};

struct TableMatch {
  ZchTable table;  // the target's
  Verdict verdict = Verdict::copy;
  std::string problem;  // why it is incompatible, and the way out
  ZchGeometry source;   // rows and buckets are 0 where they are not known
  ZchGeometry target;
  std::optional<uint64_t> ids;  // if they were looked up
  uint64_t dropped = 0;
};

// Its matches point into its tags, so it cannot be copied. It must not outlive its tree.
struct Comparison {
  // Reads the ids of tables that must be re-bucketed or that have settings, and no other large
  // tensor. Throws if a tag cannot be read, or if an option names something that is not there.
  Comparison(Tree& tree, const ComparisonOptions& options);
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  Verdict verdict() const;
  uint64_t dropped() const;

  IndexedTag source;
  IndexedTag target;
  std::vector<TensorMatch> tensors;  // the target's in its order, then the extra ones
  std::vector<TableMatch> tables;    // without those that the filter leaves out
  std::vector<std::string> remarks;  // on what is allowed, but may not be meant
};

}  // namespace ckptfs::ops
