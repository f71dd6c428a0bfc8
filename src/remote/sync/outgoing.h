#pragma once

#include "remote/sync/merged.h"

namespace ckptfs::remote {

// Something that a remote lacks.
struct Unpushed {
  std::string path;
  uint64_t bytes = 0;
  std::string reason;  // "" if nothing but time stands in the way
};

// One operation that a remote lacks.
struct Outgoing {
  const Merged::Unsent* unsent = nullptr;
  std::string path;      // where its work lies now
  bool is_live = false;  // a put that is in the listing
  bool is_open = false;  // for writing

  const Operation& op() const { return unsent->op; }
  // Whether it writes weights or training state, as far as names and sizes tell.
  bool is_state() const;
  // Whether the remote has it as it is, and it is listed only since it may yet come to count.
  bool is_set_aside() const {
    return unsent->sent != nullptr && unsent->sent->yields && !is_open &&
           unsent->entry.revised <= unsent->sent->revised;
  }
};

// Operations that readers are to see all at once: those of one tag, or of one file beside tags.
// Grouping goes by names, and decides only when and in which order things are sent.
struct OutgoingTag {
  enum class Kind : uint8_t {
    folder,
    log,      // a file that belongs to no save
    pointer,  // a link or a `latest` file, which must not arrive before the tag that it names
  };

  std::string path;
  Kind kind = Kind::folder;
  std::vector<Outgoing> changes;  // in order of time

  uint64_t bytes() const;
  Time begun() const { return changes.front().op().time; }
  bool has_live_state() const;
  // Whether it does nothing but delete.
  bool is_removal() const;
};

// What the remote lacks at or under `top`, oldest first. It leaves out versions that this store
// has itself deleted or overwritten by now. `is_apart` may take a file out of its tag. The result
// points into `merged`.
std::vector<OutgoingTag> outgoing_tags(Store& store, const Merged& merged, const std::string& top,
                                       const std::function<bool(const Outgoing&)>& is_apart = {});

// The folders and renames that `tags` rely on and that lie outside them.
std::vector<Outgoing> prerequisites_of(const Merged& merged, const std::vector<OutgoingTag>& tags);

// Why a pointer or a removal must wait for one of `unsent`, or "".
std::string why_waiting(const OutgoingTag& tag, const std::vector<const OutgoingTag*>& unsent,
                        const std::vector<const OutgoingTag*>& sent);

}  // namespace ckptfs::remote
