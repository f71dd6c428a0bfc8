#pragma once

#include <variant>

#include "store/blocks/packed_file.h"
#include "store/contents/staged_content.h"
#include "store/remote_files.h"

namespace ckptfs {

struct Core;

// The state of a content whose bytes are blocks in packs.
struct PackedContent {
  std::shared_ptr<const Manifest> manifest;
  Flaw flaw = Flaw::none;
  uint64_t generation = 0;  // as when it was staged, so that its identity stays
};

// The state of a content whose bytes are only on a remote.
struct RemoteContent {
  uint64_t size = 0;
  Bytes reference;
  Flaw flaw = Flaw::none;
};

// One version of a file's bytes, in one of three states:
//
//                    write, truncate
//                      +------+
//                      v      |     seal              pack
//   new file ------> staged, open ---------> staged, sealed -------> packed
//   edit or copy ----^
//
//   listing a remote -----> remote
//
// Packed and remote contents never change: an edit is a new staged content that lies over one.
// The state changes only after the index has committed the change. Thread-safe.
class Content final : public FileView {
 public:
  using State = std::variant<std::shared_ptr<StagedContent>, PackedContent, RemoteContent>;

  // The packed version beneath an edit, and the parts of it that still show.
  struct Untouched {
    ContentId id = 0;
    std::shared_ptr<const Manifest> manifest;  // null if there is none
    RangeSet ranges;
  };

  Content(Core& core, ContentId id, State state);

  ContentId id() const { return id_; }
  // Null unless it is staged.
  std::shared_ptr<StagedContent> staged() const;

  uint64_t size() const override;
  uint64_t identity() const override;
  Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const override;
  void read(uint64_t offset, MutableBytes out) const override;
  std::shared_ptr<const formats::Layout> layout() const override;
  Flaw flaw() const override;
  bool has_known_damage() const override;
  bool is_in_doubt() const override;
  bool is_remote() const override;
  std::shared_ptr<const Manifest> manifest() const override;
  void prefetch(Range range) const override;

  // Whether it has a flaw that a copy of its bytes, which has no holes, would not show.
  bool has_flaw_beyond_bytes() const;
  std::vector<Range> unwritten() const;
  Untouched untouched() const;
  // How many staged versions a read passes through.
  size_t staged_depth() const;
  // Whether reading all of it would ask a remote.
  bool needs_fetch() const;
  // Counts changes.
  uint64_t generation() const;
  // Whether it has changed since a writer last closed it.
  bool is_open() const;

  void become_packed(std::shared_ptr<const Manifest> manifest, Flaw flaw);

 private:
  struct KnownLayout {
    std::shared_ptr<const formats::Layout> layout;
    uint64_t generation = 0;
  };

  template <typename T>
  std::optional<T> state_as() const;
  std::shared_ptr<const FileView> remote_view() const;
  RangeSet reserved() const;
  bool is_unfilled() const;

  Core& core_;
  const ContentId id_;
  mutable Guarded<State> state_;
  mutable Guarded<std::shared_ptr<const FileView>> remote_view_;
  mutable Guarded<KnownLayout> layout_;
};

}  // namespace ckptfs
