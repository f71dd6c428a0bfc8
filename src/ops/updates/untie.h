#pragma once

#include "ops/draft.h"
#include "ops/updates/adapter.h"

namespace ckptfs::ops {

// The embedding and the output layer, if they are one weight in the model but stored apart.
std::vector<TagTensor> tied_copies_in(const Targets& base);

// Transformers saves a weight that the embedding and the output layer share just once, and ties
// them again as config.json says. An adapter that retrained a copy of one needs them apart.
// Not thread-safe.
class UntiedBase {
 public:
  // Null unless the adapter unties the base. Throws ENOTSUP if it does in a way that is not known.
  // The copy is made beside `destination`.
  static std::unique_ptr<UntiedBase> make(Tree& tree, const Targets& base,
                                          const std::vector<SavedParameter>& adapter,
                                          const std::string& destination, const Progress& progress);

  UntiedBase(Tree& tree, const std::string& destination) : draft_(tree, destination) {}

  // A copy of the base with both weights, which lasts for as long as this does.
  const Tag& tag() const { return tag_; }

 private:
  Draft draft_;
  Tag tag_;
};

}  // namespace ckptfs::ops
