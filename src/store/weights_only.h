#pragma once

#include <string_view>

namespace ckptfs {

// These mark the tags that have only their weights left: a file in a folder, and an extended
// attribute on a loose file. The store counts such tags apart, and does not let their bytes depend
// on master weights. Both names are part of the store format.
inline constexpr std::string_view kWeightsOnlyName = ".weights-only";
inline constexpr std::string_view kWeightsOnlyAttribute = "user.ckptfs.weights-only";

}  // namespace ckptfs
