#pragma once

// Updates that multiply each row or each column by a number, as a merged IA3 adapter does.
// Thread-safe.

#include "codec/prediction.h"

namespace ckptfs::codec {

// Judges by a small sample.
bool looks_scaled(const Update& update);
// Nothing unless it looks scaled.
std::optional<Encoded> encode_scaled(const Update& update);
// `block` holds the base on entry.
void apply_scaled(DType dtype, WireReader& in, MutableBytes block);

}  // namespace ckptfs::codec
