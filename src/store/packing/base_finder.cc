#include "store/packing/base_finder.h"

#include <algorithm>
#include <map>
#include <set>

#include "store/blocks/packed_file.h"
#include "store/index_view.h"
#include "store/tables/family_table.h"

namespace ckptfs {
namespace {

constexpr size_t kMostSources = 64;
constexpr size_t kMembersOfOtherFamily = 4;
constexpr size_t kProbedStreams = 3;

// An earlier file.
struct Source {
  ContentId id = 0;
  bool preferred = false;
  Manifest manifest;
  std::unordered_map<uint32_t, size_t> stream_by_key;
  uint64_t bytes_led = 0;
};

struct Match {
  size_t source = 0;
  size_t stream = 0;
};

// Grows steadily with the distance between two saves, for sparse and dense change alike. Bytes
// that the base lacks count as noise.
uint64_t differing_bits(ByteView block, ByteView base) {
  const size_t shared = std::min(block.size(), base.size()) / 8 * 8;
  uint64_t bits = 4 * (block.size() - shared);
  for (size_t i = 0; i < shared; i += 8) {
    const uint64_t difference = load<uint64_t>(&block[i]) ^ load<uint64_t>(&base[i]);
    if (difference != 0) bits += std::popcount(difference);
  }
  return bits;
}

double bytes_of_stream(const BlockMap& map, size_t stream) {
  return static_cast<double>(stream == map.filler() ? map.file_size() : map.extents()[stream].size);
}

class BaseFinder {
 public:
  BaseFinder(Index& index, BlockDecoder& decoder, const FileToPack& file)
      : index_(index), decoder_(decoder), file_(file), matches_(file.map.filler() + 1) {}

  Bases find() {
    gather_sources();
    // Streams with the same candidates are settled together, by probing a few of them.
    std::map<std::vector<size_t>, std::vector<size_t>> groups;
    for (size_t stream = 0; stream < matches_.size(); ++stream) {
      const bool is_filler = stream == file_.map.filler();
      if (is_filler && !file_.keys.empty()) continue;
      matches_[stream] = is_filler ? filler_matches() : region_matches(file_.keys[stream]);
      std::vector<size_t> candidates;
      for (const Match& match : matches_[stream]) candidates.push_back(match.source);
      if (!candidates.empty()) groups[candidates].push_back(stream);
    }
    Bases bases{.blocks = std::vector<BlockId>(file_.map.block_count())};
    for (auto& [candidates, streams] : groups) {
      const size_t winner = nearest_candidate(streams);
      for (const size_t stream : streams) follow(bases, stream, matches_[stream][winner]);
    }
    const auto main = std::ranges::max_element(sources_, {}, &Source::bytes_led);
    if (main != sources_.end() && main->bytes_led > 0) {
      const size_t source = main - sources_.begin();
      follow(bases, file_.map.filler(), {source, main->manifest.map.filler()});
      bases.layout_blocks = main->manifest.layout_blocks;
      bases.main = main->id;
    }
    return bases;
  }

 private:
  void gather_sources() {
    for (const ContentId id : file_.preferred) add_source(id, true);
    const Signature& signature = file_.signature;
    const auto nearest = family_table::nearest(*index_.read(), signature, file_.recently_read);
    for (const ContentId id : nearest) add_source(id, false);
    seen_families_.insert(signature.family);
    if (!nearest.empty()) {
      newest_kin_ = family_table::newest_members(*index_.read(), signature.family, 1).at(0);
    }
    if (file_.keys.empty()) {
      const auto namesakes = family_table::newest_namesakes(*index_.read(), signature.name_key, 1);
      for (const ContentId id : namesakes) add_source(id, false);
    }
    for (const RegionKeys& keys : file_.keys) {
      for (const uint32_t key : keys) {
        add_families_with(key);
        if (!matches_of(key).empty()) break;
      }
    }
  }

  // Another family matters when tensors have moved between shards, or their names have changed.
  void add_families_with(uint32_t key) {
    const std::vector<uint64_t> families = family_table::with_key(*index_.read(), key);
    for (const uint64_t family : families) {
      if (!seen_families_.insert(family).second) continue;
      const auto members =
          family_table::newest_members(*index_.read(), family, kMembersOfOtherFamily);
      for (const ContentId id : members) {
        if (id > newest_kin_) add_source(id, false);
      }
    }
  }

  void add_source(ContentId id, bool preferred) {
    if (sources_.size() == kMostSources || std::ranges::count(sources_, id, &Source::id) > 0)
      return;
    try {
      std::optional<Manifest> manifest = IndexView(*index_.read()).manifest(id);
      if (!manifest) return;
      Source source{id, preferred, std::move(*manifest)};
      const auto keys = keys_of(read_layout(source.manifest, decoder_.function()).regions);
      for (size_t stream = 0; stream < keys.size(); ++stream) {
        for (const uint32_t key : keys[stream]) {
          if (key != 0) source.stream_by_key.emplace(key, stream);
        }
      }
      sources_.push_back(std::move(source));
    } catch (const Error& error) {
      if (!error.is_damage()) throw;  // A damaged file is simply no candidate.
    }
  }

  std::vector<Match> matches_of(uint32_t key) const {
    std::vector<Match> matches;
    for (size_t source = 0; source < sources_.size(); ++source) {
      const auto found = sources_[source].stream_by_key.find(key);
      if (found != sources_[source].stream_by_key.end()) matches.push_back({source, found->second});
    }
    return matches;
  }

  // Preferred sources come first, and shut out the others.
  std::vector<Match> only_preferred(std::vector<Match> matches) const {
    if (!matches.empty() && sources_[matches.front().source].preferred) {
      std::erase_if(matches, [&](const Match& match) { return !sources_[match.source].preferred; });
    }
    return matches;
  }

  std::vector<Match> region_matches(const RegionKeys& keys) const {
    std::vector<Match> first_found;
    for (const uint32_t key : keys) {
      std::vector<Match> matches = only_preferred(matches_of(key));
      if (!matches.empty() && sources_[matches.front().source].preferred) return matches;
      if (first_found.empty()) first_found = std::move(matches);
    }
    return first_found;
  }

  std::vector<Match> filler_matches() const {
    std::vector<Match> matches;
    for (size_t source = 0; source < sources_.size(); ++source) {
      const BlockMap& map = sources_[source].manifest.map;
      if (map.extents().empty() && map.block_count() > 0) matches.push_back({source, map.filler()});
    }
    return only_preferred(std::move(matches));
  }

  BlockId block_of(const Match& match, size_t position) const {
    const auto blocks = sources_[match.source].manifest.stream(match.stream);
    return position < blocks.size() ? blocks[position] : 0;
  }

  // A block at which the stream's candidates differ, away from any header if possible.
  std::optional<size_t> telling_position(size_t stream) const {
    const std::vector<Match>& matches = matches_[stream];
    const size_t count = file_.map.blocks_in(stream);
    for (size_t i = 0; i < count; ++i) {
      const size_t position = (i + (count - 1) / 2) % count;
      const auto differs = [&](const Match& match) {
        return block_of(match, position) != block_of(matches.front(), position);
      };
      if (std::ranges::any_of(matches, differs)) return position;
    }
    return std::nullopt;
  }

  uint64_t distance_to(ByteView block, BlockId base) {
    try {
      return differing_bits(block, base == 0 ? ByteView() : decoder_.decode(base).view());
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
      return differing_bits(block, {});
    }
  }

  size_t nearest_candidate(std::vector<size_t> streams) {
    std::ranges::stable_sort(streams, std::greater(), [&](size_t stream) {
      return stream == file_.map.filler() ? 0 : file_.map.extents()[stream].size;
    });
    std::vector<double> distances(matches_[streams.front()].size());
    size_t probed = 0;
    for (const size_t stream : streams) {
      const std::optional<size_t> position = telling_position(stream);
      if (!position) continue;
      const Buffer block = file_.map.gather(file_.bytes, file_.map.first_block(stream) + *position);
      for (size_t i = 0; i < distances.size(); ++i) {
        const Match& match = matches_[stream][i];
        const double covered =
            std::min(1.0, bytes_of_stream(sources_[match.source].manifest.map, match.stream) /
                              bytes_of_stream(file_.map, stream));
        // What the base lacks of the whole tensor counts as noise.
        distances[i] += covered * distance_to(block.view(), block_of(match, *position)) +
                        (1 - covered) * differing_bits(block.view(), {});
      }
      if (++probed == kProbedStreams) break;
    }
    return std::ranges::min_element(distances) - distances.begin();
  }

  void follow(Bases& bases, size_t stream, const Match& match) {
    for (size_t position = 0; position < file_.map.blocks_in(stream); ++position) {
      const size_t block = file_.map.first_block(stream) + position;
      bases.blocks[block] = block_of(match, position);
      sources_[match.source].bytes_led += file_.map.describe(block).size;
    }
  }

  Index& index_;
  BlockDecoder& decoder_;
  const FileToPack& file_;
  std::vector<Source> sources_;
  std::set<uint64_t> seen_families_;
  ContentId newest_kin_ = 0;                 // of the file's own family
  std::vector<std::vector<Match>> matches_;  // for each stream
};

}  // namespace

Bases find_bases(Index& index, BlockDecoder& decoder, const FileToPack& file) {
  return BaseFinder(index, decoder, file).find();
}

}  // namespace ckptfs
