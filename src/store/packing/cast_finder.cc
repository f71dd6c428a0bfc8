#include "store/packing/cast_finder.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "codec/cast.h"

namespace ckptfs {
namespace {

constexpr size_t kNeighbours = 64;  // on each side, in the order of writing
// A packed file has to be decoded to be searched, so only the nearest few are.
constexpr size_t kMostPackedNeighbours = 4;
constexpr size_t kWindow = 32;                           // values compared to call it a match
constexpr uint64_t kSmallestCast = kSmallestExtent / 2;  // 16-bit values
// A flat partition's length is unrelated to the tensors in it, and it is searched at every offset.
constexpr uint64_t kSmallestFlatPartition = 4096;
constexpr size_t kFilterBits = 20;

using Window = std::array<uint16_t, kWindow>;

struct Member {
  std::shared_ptr<Content> content;
  std::shared_ptr<const formats::Layout> layout;
  bool is_staged = false;
};

bool is_narrow(const formats::Region& region) {
  return (region.dtype == DType::bf16 || region.dtype == DType::f16) &&
         region.size / 2 >= kSmallestCast;
}

// Moments are most of an optimizer's bytes, and no weight is a cast of one.
bool may_be_master(const formats::Region& region) {
  return region.dtype == DType::f32 && region.size / 4 >= kSmallestCast &&
         region.name.find("exp_avg") == std::string::npos &&
         region.name.find("moment") == std::string::npos;
}

// The same folder, or one inside the other: DeepSpeed's files lie a level below the model's.
std::vector<ContentId> neighbours_of(Db& db, ContentId id) {
  const IndexView index(db);
  const auto folder_of = [&](ContentId content) {
    const std::vector<Ino> holders = index.holders_of(content);
    return holders.empty() ? 0 : index.parent_of(holders.front());
  };
  const Ino folder = folder_of(id);
  if (folder == 0) return {};
  const Ino above = index.parent_of(folder);
  std::vector<ContentId> near = content_table::near(db, id, kNeighbours, 2 * kSmallestCast);
  std::erase_if(near, [&](ContentId other) {
    const Ino there = folder_of(other);
    return there == 0 || (there != folder && there != above && index.parent_of(there) != folder);
  });
  return near;
}

class CastSearch {
 public:
  CastSearch(Core& core, CastPlan& plan) : core_(core), plan_(plan) {}

  void add_target(const Member& member) {
    const auto manifest = member.content->manifest();
    for (const formats::Region& region : member.layout->regions) {
      if (!is_narrow(region)) continue;
      const uint64_t end = region.offset + region.size;
      for (uint64_t begin = region.offset; begin < end; begin += 2 * codec::kBlockElements) {
        const uint64_t size = std::min(end - begin, 2 * codec::kBlockElements);
        if (size < sizeof(Window) || (manifest && is_cast_already(*manifest, begin))) continue;
        add_probe({&member, region.dtype, begin, region.size / 2, false}, begin);
        add_probe({&member, region.dtype, begin, region.size / 2, true},
                  begin + size - sizeof(Window));
      }
    }
  }

  void search(const Member& master) {
    for (const formats::Region& region : master.layout->regions) {
      if (!may_be_master(region)) continue;
      const bool is_flat = region.row_elements == 0 && region.size / 4 >= kSmallestFlatPartition;
      for (const DType dtype : dtypes_) {
        const bool is_whole = lengths_.contains({dtype, region.size / 4});
        // A tensor of the same length is nearly always told by its first values.
        if (is_whole && follow_whole(master, region, dtype)) continue;
        if (is_flat) scan(master, {region.offset, region.offset + region.size}, dtype);
      }
    }
  }

  bool has_targets() const { return !probes_.empty(); }

 private:
  // The first or last values of a 16-bit block.
  struct Probe {
    const Member* member = nullptr;
    DType dtype = DType::bf16;
    uint64_t block_offset = 0;
    uint64_t tensor_length = 0;
    bool is_last = false;
    Window values{};
  };

  static size_t filter_slot(uint64_t key) { return key * 0x9e3779b97f4a7c15 >> (64 - kFilterBits); }
  static MutableBytes bytes_in(Window& window) {
    return {reinterpret_cast<uint8_t*>(window.data()), sizeof window};
  }

  bool is_cast_already(const Manifest& manifest, uint64_t offset) {
    const BlockId id = manifest.blocks[manifest.map.locate(offset).block];
    return id == 0 || block_table::get(*core_.index.read(), id).coding == codec::Coding::cast;
  }

  void add_probe(Probe probe, uint64_t offset) {
    probe.member->content->read(offset, bytes_in(probe.values));
    // Zeros and ones would match all over.
    if (probe.values[0] == probe.values[1] && probe.values[1] == probe.values[2]) return;
    const auto key = load<uint64_t>(bytes_in(probe.values).data());
    filter_[filter_slot(key)] = true;
    dtypes_.insert(probe.dtype);
    lengths_.emplace(probe.dtype, probe.tensor_length);
    probes_.emplace(key, probe);
  }

  // Tries the places where a whole tensor's blocks would start and end.
  bool follow_whole(const Member& master, const formats::Region& region, DType dtype) {
    const uint64_t end = region.offset + region.size;
    bool found = false;
    size_t misses = 0;
    for (uint64_t begin = region.offset; begin < end && (found || misses++ < 2);
         begin += 4 * codec::kBlockElements) {
      const uint64_t stop = std::min(end, begin + 4 * codec::kBlockElements);
      if (stop - begin < 4 * kWindow) break;
      found |= scan(master, {begin, begin + 4 * kWindow}, dtype);
      found |= scan(master, {stop - 4 * kWindow, stop}, dtype);
    }
    return found;
  }

  bool scan(const Member& master, Range range, DType dtype) {
    bool found = false;
    for (uint64_t begin = range.begin; range.end - begin >= 4 * kWindow;) {
      const size_t count = std::min<uint64_t>((range.end - begin) / 4, codec::kBlockElements);
      Buffer wide(4 * count);
      Buffer narrow(2 * count);
      master.content->read(begin, wide.span());
      codec::narrow_from_f32(dtype, wide.view(), narrow.span());
      for (size_t i = 0; i + kWindow <= count; ++i) {
        const uint8_t* values = narrow.data() + 2 * i;
        if (filter_[filter_slot(load<uint64_t>(values))]) {
          found |= try_probes(master, dtype, values, begin + 4 * i);
        }
      }
      begin += 4 * (count - kWindow + 1);
    }
    return found;
  }

  bool try_probes(const Member& master, DType dtype, const uint8_t* values, uint64_t offset) {
    bool found = false;
    const auto [first, last] = probes_.equal_range(load<uint64_t>(values));
    for (auto entry = first; entry != last; ++entry) {
      const Probe& probe = entry->second;
      if (probe.dtype != dtype || (!probe.member->is_staged && !master.is_staged) ||
          std::memcmp(probe.values.data(), values, sizeof(Window)) != 0) {
        continue;
      }
      const ContentId target = probe.member->content->id();
      CastMatch& match = plan_.targets[target][probe.block_offset];
      MasterPlace& place = probe.is_last ? match.last : match.first;
      // Slowly changing weights match several saves; the one written nearest is the source.
      const auto distance = [&](const Content& file) {
        return std::abs(static_cast<int64_t>(file.id() - target));
      };
      if (!place.file || distance(*master.content) < distance(*place.file)) {
        place = {master.content, offset + (probe.is_last ? 4 * (kWindow - 1) : 0),
                 master.content->staged()};
        plan_.masters.emplace(master.content->id(), master.content);
      }
      found = true;
    }
    return found;
  }

  Core& core_;
  CastPlan& plan_;
  std::unordered_multimap<uint64_t, Probe> probes_;  // by their first four values
  std::vector<bool> filter_ = std::vector<bool>(size_t{1} << kFilterBits);
  std::set<DType> dtypes_;
  std::set<std::pair<DType, uint64_t>> lengths_;
};

uint64_t bytes_where(const Member& member, bool (*predicate)(const formats::Region&)) {
  uint64_t bytes = 0;
  for (const formats::Region& region : member.layout->regions) {
    if (predicate(region)) bytes += region.size;
  }
  return bytes;
}

// A few f32 norms beside bf16 weights are no master copy, but one rank's partition is.
bool may_be_cast_of(const Member& target, const Member& master) {
  constexpr uint64_t kMostPartitions = 256;
  const uint64_t narrow = bytes_where(target, is_narrow);
  return narrow > 0 && bytes_where(master, may_be_master) * kMostPartitions >= 2 * narrow;
}

bool hold_the_same_tensors(const Member& one, const Member& other) {
  return std::ranges::equal(one.layout->regions, other.layout->regions, {}, &formats::Region::name,
                            &formats::Region::name);
}

std::vector<Member> members_around(Core& core, const Member& own) {
  std::vector<Member> members{own};
  std::vector<ContentId> neighbours = neighbours_of(*core.index.read(), own.content->id());
  // Looking at a neighbour should cost far less than packing the file.
  neighbours.resize(std::min<size_t>(neighbours.size(), 8 + own.content->size() / kMiB));
  size_t packed = 0;
  for (const ContentId id : neighbours) {
    Member member{.content = core.contents.open(id)};
    member.is_staged = !member.content->manifest();
    if (member.content->is_open() || member.content->needs_fetch()) continue;
    if (!member.is_staged && packed == kMostPackedNeighbours) continue;
    member.layout = member.content->layout();
    // Staged files all join, since one block can come from two ranks' partitions.
    if (!member.is_staged) {
      const bool is_counterpart = may_be_cast_of(own, member) || may_be_cast_of(member, own);
      if (!is_counterpart || hold_the_same_tensors(own, member)) continue;
      ++packed;
    }
    members.push_back(std::move(member));
  }
  return members;
}

}  // namespace

CastPlan plan_casts(Core& core, const std::shared_ptr<Content>& content,
                    std::set<ContentId>& searched) {
  const Member own{content, content->layout(), true};
  if (bytes_where(own, is_narrow) + bytes_where(own, may_be_master) == 0) return {};
  const std::vector<Member> members = members_around(core, own);
  const auto pairs_with_own = [&](const Member& member) {
    return may_be_cast_of(own, member) || may_be_cast_of(member, own);
  };
  if (std::ranges::none_of(members, pairs_with_own)) return {};

  CastPlan plan;
  CastSearch search(core, plan);
  for (const Member& member : members) search.add_target(member);
  for (const Member& member : members) {
    if (search.has_targets()) search.search(member);
    // A target still looks for itself, among neighbours that were out of this one's reach.
    if (bytes_where(member, is_narrow) == 0) searched.insert(member.content->id());
  }
  return plan;
}

}  // namespace ckptfs
