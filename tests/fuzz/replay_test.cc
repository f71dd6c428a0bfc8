// Runs the fuzzers' harnesses without libFuzzer.

#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <set>

#include "codec/codec.h"
#include "fuzz/target.h"
#include "support/files.h"

namespace ckptfs::fuzz {
namespace {

Target target_named(const std::string& name) {
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
  }
  fail(ENOENT, "no fuzz target is called {}", name);
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) names.push_back(target.name);
  return names;
}

Bytes mutated(Bytes input, std::mt19937_64& random) {
  for (uint64_t edits = 1 + random() % 3; edits > 0 && !input.empty(); --edits) {
    const size_t at = random() % input.size();
    const uint64_t choice = random() % 8;
    if (choice == 0) {
      input.resize(at);
    } else if (choice == 1) {
      std::fill_n(&input[at], std::min<size_t>(8, input.size() - at), 0xff);
    } else {
      input[at] ^= 1U << random() % 8;
    }
  }
  return input;
}

class Harness : public testing::TestWithParam<std::string> {};

TEST_P(Harness, HoldsForSeedsAndTheirMutations) {
  const Target target = target_named(GetParam());
  const std::vector<Bytes> seeds = target.seeds();
  size_t sound = 0;
  for (const Bytes& seed : seeds) sound += target.check(seed) ? 1 : 0;
  ASSERT_GT(sound, 0U) << "no seed gets through the code under test";
  std::mt19937_64 random(seeds.size());
  for (size_t round = 0; round < 150; ++round) {
    ASSERT_NO_THROW(target.check(mutated(seeds[round % seeds.size()], random))) << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Harness, testing::ValuesIn(target_names()),
                         [](const auto& test) { return test.param; });

TEST(Fuzz, FindingsStayFixed) {
  size_t replayed = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(CKPTFS_FINDINGS)) {
    if (!entry.is_regular_file()) continue;
    const Target target = target_named(entry.path().parent_path().filename());
    EXPECT_NO_THROW(target.check(test::read_file(entry.path()))) << entry.path();
    ++replayed;
  }
  EXPECT_GT(replayed, 0U);
}

TEST(Fuzz, SeedsCoverTheEncodersCodings) {
  const Target target = target_named("decode");
  std::set<codec::Coding> seeded;
  for (const Bytes& seed : target.seeds()) {
    EXPECT_TRUE(target.check(seed));
    seeded.insert(codec::coding_from_number(seed[0]));
  }
  using enum codec::Coding;
  for (const auto coding : {raw, lz4, dense, sparse_delta, dense_delta, patch, retyped_delta}) {
    EXPECT_TRUE(seeded.contains(coding)) << codec::name_of(coding);
  }
}

TEST(Fuzz, EveryCodingBearsThePayloadsOfTheOthers) {
  const Target target = target_named("decode");
  for (Bytes seed : target.seeds()) {
    for (seed[0] = 0; is_undamaged([&] { codec::coding_from_number(seed[0]); }); ++seed[0]) {
      ASSERT_NO_THROW(target.check(seed)) << "coding " << int{seed[0]};
    }
  }
}

}  // namespace
}  // namespace ckptfs::fuzz
