#pragma once

#include <optional>
#include <string>

#include "cli/command.h"

namespace ckptfs::cli {

// Absolute and free of links. The path need not exist, and may lead into a dead mount.
std::string real_path(std::string_view path);

bool is_store(const std::string& folder);
// The path from the tree's root that `text` stands for with --store.
std::string name_in_store(const std::string& text, const std::string& store);

// Rewrites the command's input and output paths as absolute ones.
void locate_host_paths(const Command& command, Arguments& arguments);

// Rewrites the command's tree paths to start at the tree's root, and returns the store that they
// are in. `store` is the value of --store. Call it after locate_host_paths().
std::string locate_store(const Command& command, const std::optional<std::string>& store,
                         Arguments& arguments, Output& output);

}  // namespace ckptfs::cli
