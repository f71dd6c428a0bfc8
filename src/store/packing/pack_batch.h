#pragma once

#include "store/core/core.h"
#include "store/packing/base_finder.h"
#include "store/packing/cast_coding.h"
#include "store/packing/predictor.h"
#include "store/packs/block_writer.h"

namespace ckptfs {

// Files that are packed together, so that small ones share a pack and its sync, and a full pack is
// synced while the next is coded. For one thread. Destruction without commit() may leave them
// staged.
class PackBatch {
 public:
  PackBatch(Core& core, const Heartbeat& heartbeat);

  // Codes the file's blocks. A file that is open or changes meanwhile is left for later.
  void add(const std::shared_ptr<Content>& content, std::vector<ContentId> preferred_bases,
           const CastMatches& casts);
  // Whether the file has been added, and may not have been switched over yet.
  bool holds(const Content& content) const { return manifests_.contains(content.id()); }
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

  std::vector<CodedFile> take_coded();
  void commit_soon();
  void code(CodedFile& file, std::vector<ContentId> preferred_bases);
  void put_blocks(const CodedFile& file, const formats::Layout& layout, const Bases& bases);
  void put_block(const CodedFile& file, const formats::Layout& layout, size_t block,
                 BlockId predecessor, Predictor& predictor);
  static void switch_rows(Db& db, std::vector<CodedFile>& files);
  static void switch_contents(Core& core, const std::vector<CodedFile>& files);
  void put_layout(Manifest& manifest, const formats::Layout& layout, const Bases& bases);
  void require_space() const;

  Core& core_;
  const Heartbeat& heartbeat_;
  BlockWriter writer_;
  std::vector<CodedFile> coded_;
  uint64_t staged_bytes_ = 0;
  PendingManifests manifests_;
  std::vector<ContentId> committing_;  // by the last commit
};

}  // namespace ckptfs
