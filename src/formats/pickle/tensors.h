#pragma once

#include <functional>

#include "formats/budget.h"
#include "formats/element_type.h"
#include "formats/pickle/value.h"

namespace ckptfs::formats::pickle {

// Less data than this without tensor coding is not worth a problem.
inline constexpr uint64_t kLargeData = kMiB;

// What torch.save puts in a pickle in place of a storage.
struct StorageReference {
  std::string_view key;
  ElementType type;
  uint64_t first = 0;  // in elements; not 0 only for the storage views of torch before 0.4
  uint64_t elements = 0;
};
std::optional<StorageReference> storage_reference(const Value& value);

struct TensorSearch {
  // Where a storage's bytes lie. Empty for a pickle that comes without storages.
  std::function<std::optional<Payload>(std::string_view key)> locate;
  std::string prefix;  // a key to put before all others
  bool is_big_endian = false;
  bool is_paddle = false;
};

// Whether paddle.save wrote it.
bool is_from_paddle(const Document& document);

// Adds the torch tensors, Paddle tensors and NumPy arrays of a document, with their regions.
// Returns the bytes of the storages that they view.
uint64_t find_tensors(const Document& document, const TensorSearch& search, Budget& budget,
                      Findings& findings);

}  // namespace ckptfs::formats::pickle
