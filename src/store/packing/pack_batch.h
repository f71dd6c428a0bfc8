#pragma once

#include "store/core/core.h"
#include "store/packing/base_finder.h"
#include "store/packing/cast_finder.h"
#include "store/packing/predictor.h"
#include "store/packs/block_writer.h"

namespace ckptfs {

// Files that are packed together, so that small ones share a pack and its sync. For one thread.
// Destruction without commit() leaves them staged.
class PackBatch {
 public:
  PackBatch(Core& core, const Heartbeat& heartbeat);

  // Codes the file's blocks. A file that is open or changes meanwhile is left for later.
  void add(const std::shared_ptr<Content>& content, std::vector<ContentId> preferred_bases,
           const CastMatches& casts);
  bool is_due() const;
  // Makes the blocks durable, switches the files over to them, and drops their staging files.
  void commit();

 private:
  struct CodedFile {
    std::shared_ptr<Content> content;
    uint64_t generation = 0;
    Flaw flaw = Flaw::none;
    const CastMatches* casts = nullptr;  // only while it is being coded
    std::shared_ptr<Manifest> manifest;
    Content::Untouched untouched;
  };

  void code(CodedFile& file, std::vector<ContentId> preferred_bases);
  void put_blocks(const CodedFile& file, const formats::Layout& layout, const Bases& bases);
  void put_block(const CodedFile& file, const formats::Layout& layout, size_t block,
                 BlockId predecessor, Predictor& predictor);
  void put_layout(Manifest& manifest, const formats::Layout& layout, const Bases& bases);
  void require_space() const;

  Core& core_;
  const Heartbeat& heartbeat_;
  BlockWriter writer_;
  std::vector<CodedFile> coded_;
  uint64_t staged_bytes_ = 0;
};

}  // namespace ckptfs
