#pragma once

#include "cli/command.h"
#include "ops/tensors/joined_tag.h"

namespace ckptfs::cli {

inline constexpr Parameter kJoinedFlag{"--joined", Kind::flag,
                                       "Work on whole tensors, as in TAG/.views, not on shards"};

// The tag that `parameter` names: its views with --joined, and else its files.
inline ops::Tag open_named_tag(Tree& tree, const Arguments& arguments, std::string_view parameter,
                               Output& output) {
  const std::string& path = arguments.value(parameter);
  if (!arguments.has(kJoinedFlag.name)) return ops::open_tag(tree, path);
  return ops::open_joined_tag(tree, path, [&](const std::string& text) { output.note(text); });
}

}  // namespace ckptfs::cli
