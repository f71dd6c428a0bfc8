#pragma once

// The harnesses that libFuzzer and the ordinary test suite share.

#include <functional>
#include <string>

#include "base/bytes.h"
#include "base/error.h"
#include "formats/layout.h"

namespace ckptfs::fuzz {

struct Target {
  std::string name;
  // Returns whether the input was taken as sound. Throws when a promise is broken.
  std::function<bool(ByteView)> check;
  std::function<std::vector<Bytes>()> seeds;
};

std::vector<Target> format_targets();
std::vector<Target> record_targets();
std::vector<Target> codec_targets();
std::vector<Target> update_targets();
std::vector<Target> remote_targets();
std::vector<Target> all_targets();

// Throws something other than Error, so that no code under test mistakes it for bad input.
void require(bool kept, const char* promise);

// Runs `action`. False if it reports damage; any other error passes through.
bool is_undamaged(const std::function<void()>& action);

// Checks that a file's tensors and regions are of sound shape and lie inside it.
void check_places(const formats::Layout& layout, uint64_t file_size);

// The files below tests/fixtures that are small enough to mutate quickly, in order of name.
std::vector<Bytes> small_fixtures();

}  // namespace ckptfs::fuzz
