#include "store/health/suspects.h"

#include <algorithm>

#include "base/log.h"
#include "base/wire.h"
#include "store/health/pack_check.h"

namespace ckptfs {
namespace {

constexpr uint64_t kMostSuspectBytes = 16 * kMiB;

std::string suspects_path(const Core& core) {
  return core.folder.path() + "/suspects";
}

std::set<BlockId> all_suspects(Core& core) {
  std::set<BlockId> blocks = core.cache.unreadable_blocks();
  if (!core.os().exists(suspects_path(core))) return blocks;
  try {
    const auto file = core.os().open(suspects_path(core), Os::Open::read);
    Bytes words(std::min(file->size(), kMostSuspectBytes));
    file->read(0, words);
    for (WireReader in(words); !in.done();) blocks.insert(in.word());
  } catch (const Error& error) {
    log_error(fmt::format("cannot read the list of damaged blocks: {}", error.what()));
  }
  return blocks;
}

void write_suspects(Core& core, const std::function<std::set<BlockId>()>& blocks) noexcept {
  if (core.options.read_only) return;
  try {
    WireWriter words;
    for (const BlockId id : blocks()) words.word(id);
    if (!words.bytes().empty()) {
      core.os().open(suspects_path(core), Os::Open::replace)->write(0, words.bytes());
    } else if (core.os().exists(suspects_path(core))) {
      core.os().remove(suspects_path(core));
    }
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot keep the list of damaged blocks: {}", error.what()));
  }
}

}  // namespace

void revisit_suspects(Core& core) {
  for (const BlockId id : all_suspects(core)) damage_met_by([&] { core.decoder.decode(id); });
}

void keep_suspects(Core& core, const std::set<BlockId>& blocks) noexcept {
  write_suspects(core, [&] { return blocks; });
}

void keep_suspects_of_reads(Core& core) noexcept {
  if (core.cache.unreadable_blocks().empty()) return;
  write_suspects(core, [&] { return all_suspects(core); });
}

bool needs_suspect_block(Core& core, const Content& content) {
  const std::set<BlockId> suspects = all_suspects(core);
  if (suspects.empty()) return false;
  const Content::Untouched packed = content.untouched();
  if (!packed.manifest) return false;
  const auto shows = [&](Range range) { return !packed.ranges.inside(range).empty(); };
  for (size_t block = 0; block < packed.manifest->blocks.size(); ++block) {
    const BlockId id = packed.manifest->blocks[block];
    if (id != 0 && suspects.contains(id) &&
        std::ranges::any_of(packed.manifest->map.ranges(block), shows) &&
        damage_met_by([&] { core.healer.decode(id); })) {
      return true;
    }
  }
  return false;
}

}  // namespace ckptfs
