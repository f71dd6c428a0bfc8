#pragma once

#include "checkpoint/joined/join.h"
#include "cli/command.h"
#include "ops/tensors/name_filter.h"

// The options that choose tensors by name.
namespace ckptfs::cli {

inline constexpr Parameter kIncludeOption = repeated_option(
    "--include", "Only tensors whose whole name, file or FILE:NAME matches", "GLOB");
inline constexpr Parameter kExcludeOption =
    repeated_option("--exclude", "No tensors that match in that way", "GLOB");

inline ops::NameFilter name_filter_from(const Arguments& arguments) {
  return {arguments.all(kIncludeOption.name), arguments.all(kExcludeOption.name)};
}

inline constexpr Parameter kJoinedFlag{"--joined", Kind::flag,
                                       "Work on whole tensors, as in TAG/.views, not on shards"};

// The tag that `parameter` names: its views with --joined, and else its files.
inline checkpoint::Tag open_named_tag(Tree& tree, const Arguments& arguments,
                                      std::string_view parameter, Output& output) {
  const std::string& path = arguments.value(parameter);
  if (!arguments.has(kJoinedFlag.name)) return checkpoint::open_tag(tree, path);
  return checkpoint::open_joined_tag(tree, path,
                                     [&](const std::string& text) { output.note(text); });
}

}  // namespace ckptfs::cli
