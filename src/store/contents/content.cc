#include "store/contents/content.h"

#include <algorithm>

#include "base/hash.h"
#include "formats/hdf5/hdf5.h"
#include "store/core/core.h"
#include "store/health/pack_check.h"
#include "store/health/suspects.h"

namespace ckptfs {

Content::Content(Core& core, ContentId id, State state)
    : core_(core), id_(id), state_(std::move(state)) {}

template <typename T>
std::optional<T> Content::state_as() const {
  const auto state = state_.lock();
  const T* held = std::get_if<T>(&*state);
  return held != nullptr ? std::optional(*held) : std::nullopt;
}

// Staged may turn into packed at any moment, so each function below asks for the former first.
std::shared_ptr<StagedContent> Content::staged() const {
  return state_as<std::shared_ptr<StagedContent>>().value_or(nullptr);
}

std::shared_ptr<const Manifest> Content::manifest() const {
  return state_as<PackedContent>().value_or(PackedContent()).manifest;
}

bool Content::is_remote() const {
  return std::holds_alternative<RemoteContent>(*state_.lock());
}

uint64_t Content::size() const {
  if (const auto own = staged()) return own->size();
  if (const auto packed = manifest()) return packed->map.file_size();
  return state_as<RemoteContent>()->size;
}

uint64_t Content::generation() const {
  if (const auto own = staged()) return own->generation();
  return state_as<PackedContent>().value_or(PackedContent()).generation;
}

uint64_t Content::identity() const {
  // A staged content that is loaded anew can only have grown, so the size tells it apart.
  WireWriter parts;
  for (const uint64_t part : {id_, generation(), size()}) parts.word(part);
  return hash64(parts.bytes());
}

bool Content::is_open() const {
  const auto own = staged();
  return own && own->is_open();
}

size_t Content::staged_depth() const {
  const auto own = staged();
  return own ? 1 + (own->parent() ? own->parent()->staged_depth() : 0) : 0;
}

bool Content::needs_fetch() const {
  const auto own = staged();
  if (!own) return is_remote();
  if (!own->parent() || !own->parent()->needs_fetch()) return false;
  const Overlay overlay = own->overlay();
  return !overlay.written.outside({0, overlay.inherited}).empty();
}

std::shared_ptr<const FileView> Content::remote_view() const {
  if (!core_.remote_files) fail(EREMOTEIO, "the file is only on a remote");
  if (auto known = *remote_view_.lock()) return known;
  auto opened = core_.remote_files->open(state_as<RemoteContent>()->reference);
  *remote_view_.lock() = opened;
  return opened;
}

Slices Content::read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const {
  if (const auto own = staged()) return own->read_slices(offset, size, ahead);
  if (const auto packed = manifest()) {
    return read_packed(*packed, core_.cache, {offset, offset + size}, ahead);
  }
  Slices slices = remote_view()->read_slices(offset, size, ahead);
  core_.remote_reads.note(id_, size, this->size());
  return slices;
}

void Content::read(uint64_t offset, MutableBytes out) const {
  if (const auto own = staged()) return own->read(offset, out);
  FileView::read(offset, out);
}

void Content::prefetch(Range range) const {
  if (const auto packed = manifest()) prefetch_packed(*packed, core_.cache, range);
}

std::shared_ptr<const formats::Layout> Content::layout() const {
  if (is_remote()) return remote_view()->layout();
  const uint64_t now = generation();
  if (const KnownLayout known = *layout_.lock(); known.layout && known.generation == now) {
    return known.layout;
  }
  std::shared_ptr<const formats::Layout> found;
  try {
    if (const auto packed = manifest()) {
      found = std::make_shared<const formats::Layout>(
          read_layout(*packed, [&](BlockId id) { return core_.healer.decode(id); }));
    }
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;  // The file itself may still tell.
  }
  if (!found) found = std::make_shared<const formats::Layout>(formats::inspect(*this));
  *layout_.lock() = {found, now};
  return found;
}

std::vector<Range> Content::unwritten() const {
  const auto own = staged();
  if (!own) return is_remote() ? std::vector<Range>() : manifest()->unwritten;
  const Overlay overlay = own->overlay();
  RangeSet beneath;
  beneath.add({overlay.inherited, overlay.size});
  if (own->parent()) {
    for (const Range& hole : own->parent()->unwritten()) beneath.add(hole);
    beneath.add({own->parent()->size(), overlay.size});
  }
  for (const Range& range : overlay.written.all()) beneath.erase(range);
  return beneath.inside({0, overlay.size});
}

Content::Untouched Content::untouched() const {
  const auto own = staged();
  if (!own) {
    Untouched all{id_, manifest()};
    if (all.manifest) all.ranges.add({0, all.manifest->map.file_size()});
    return all;
  }
  if (!own->parent()) return {};
  const Overlay overlay = own->overlay();
  Untouched found = own->parent()->untouched();
  found.ranges.erase({overlay.inherited, UINT64_MAX});
  for (const Range& range : overlay.written.all()) found.ranges.erase(range);
  return found;
}

// The parts whose length was set before anything was written there.
RangeSet Content::reserved() const {
  RangeSet ranges;
  const auto own = staged();
  if (!own) {
    if (flaw() == Flaw::unwritten) ranges.add({0, size()});
    return ranges;
  }
  ranges = own->reserved();
  if (!own->parent()) return ranges;
  for (const Range& range : own->parent()->reserved().inside({0, own->overlay().inherited})) {
    ranges.add(range);
  }
  return ranges;
}

// Holes are zeros, unless a writer made room and then stopped filling it. Tools that copy sparse
// files make room only for the zeros at the end, and write nothing there.
bool Content::is_unfilled() const {
  const RangeSet room = reserved();
  if (room.total() == 0) return false;
  RangeSet holes;
  for (const Range& hole : unwritten()) holes.add(hole);
  // No copy goes on past the end of a file that its format shows to be whole.
  const auto own = staged();
  if (const Content* before = own ? own->parent().get() : nullptr;
      before != nullptr && before->size() < size() &&
      holes.outside({before->size(), size()}).empty()) {
    const auto earlier = before->layout();
    if (!earlier->format.empty() && !earlier->truncated) return true;
  }
  return holes.total() == size() || std::ranges::any_of(room.all(), [&](const Range& range) {
           return !holes.inside(range).empty() && !holes.outside(range).empty();
         });
}

Flaw Content::flaw() const {
  const auto own = staged();
  if (is_remote() && core_.remote_files && core_.remote_files->finds_flaws()) {
    return remote_view()->flaw();
  }
  if (!own) return is_remote() ? state_as<RemoteContent>()->flaw : state_as<PackedContent>()->flaw;
  if (own->is_open()) return Flaw::writing;
  if (const Flaw known = own->known_flaw(); known != Flaw::none) return known;
  // HDF5 sets its length at each flush, leaves spare room in it, and records it when it is done.
  if (is_unfilled() && layout()->format != formats::kHdf5Format) return Flaw::unwritten;
  return layout()->truncated ? Flaw::truncated : Flaw::none;
}

bool Content::has_flaw_beyond_bytes() const {
  const Flaw found = flaw();
  return found == Flaw::interrupted || found == Flaw::unwritten;
}

bool Content::has_known_damage() const {
  return needs_suspect_block(core_, *this);
}

bool Content::is_in_doubt() const {
  if (const auto own = staged()) {
    return own->has_shown_damage() || (own->parent() && own->parent()->is_in_doubt());
  }
  if (is_remote()) return remote_view()->is_in_doubt();
  return !core_.packs.troubled().empty() ||
         !packs_missing_from(core_, core_.folder.packs()).empty();
}

void Content::become_packed(std::shared_ptr<const Manifest> manifest, Flaw flaw) {
  State packed = PackedContent{std::move(manifest), flaw, generation()};
  state_.lock()->swap(packed);  // The staging file is closed outside the lock.
}

}  // namespace ckptfs
