#pragma once

#include "cli/command.h"
#include "ops/tensors/name_filter.h"

// The options that choose tensors by name.
namespace ckptfs::cli {

inline constexpr Parameter kIncludeOption{
    .name = "--include",
    .kind = Kind::text,
    .help = "Only tensors whose whole name, file or FILE:NAME matches",
    .value_name = "GLOB",
    .repeats = true};
inline constexpr Parameter kExcludeOption{.name = "--exclude",
                                          .kind = Kind::text,
                                          .help = "No tensors that match in that way",
                                          .value_name = "GLOB",
                                          .repeats = true};

inline ops::NameFilter name_filter_from(const Arguments& arguments) {
  return {arguments.all(kIncludeOption.name), arguments.all(kExcludeOption.name)};
}

}  // namespace ckptfs::cli
