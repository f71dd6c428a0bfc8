// A push by hand: everything at once, and a look for what the remote has lost.

#include <algorithm>

#include "remote/remotes.h"
#include "remote/sync/file_uploader.h"
#include "remote/sync/repair.h"

namespace ckptfs::remote {
namespace {

// Whether a single page of a listing is likely to show all of the remote's data.
bool is_small(const Catalog& catalog) {
  uint64_t objects = 0;
  for (const auto& [key, op] : catalog.operations())
    objects += divide_up(op->size, kDataObjectTarget);
  return objects <= 1000;
}

}  // namespace

PushReport push(Tree& tree, Remote& remote, const PushOptions& options) {
  const std::optional<Inode> top = tree.resolve(options.top);
  try {
    // All at once and oldest first, which codes them best.
    if (top) tree.pack(top->ino, options.progress);
  } catch (const Error& error) {
    // A file that cannot be packed is reported with its tag, and the others still go.
    if (error.code() == ECANCELED) throw;
  }
  std::atomic<uint64_t> done = 0;
  std::atomic<uint64_t> total = 0;
  const auto show_progress = [&] {
    remote.require_uncancelled();
    if (options.progress) options.progress(std::min(done.load(), total.load()), total);
  };
  PushReport report;
  const auto work = [&] {
    const uint64_t sent_before = remote.bytes_sent();
    const bool is_new = remote.connect(options.creates_remote && top);
    Log log(remote);
    const Merged merged(tree.store(), id_of(tree.store(), remote), remote.url(), log.refresh());
    std::vector<OutgoingTag> tags = outgoing_tags(tree.store(), merged, options.top);
    // The deletion of a tag can be pushed by its name.
    if (!top && tags.empty()) fail(ENOENT, "the store has no {}", options.top);
    remember(tree, {merged.remote, merged.url});
    for (const OutgoingTag& tag : tags) total += 2 * tag.bytes();  // read, then sent
    report = send_tags(tree, remote, log, merged, std::move(tags),
                       {.heartbeat = [&](uint64_t bytes) { done += bytes; }});
    if (options.mends && is_small(*merged.catalog))
      resend_broken_files(tree, remote, log, options.top, report);
    write_back_mended(tree.store(), remote);
    const std::shared_ptr<const Catalog> catalog = log.refresh();
    report.conflicts = catalog->folder().conflicts_under(options.top);
    report.sent_bytes = remote.bytes_sent() - sent_before;
    if (is_new) report.remarks.push_back("created a new remote at " + remote.url());
    if (std::string remark = clock_remark(remote, *catalog, tree.store().now()); !remark.empty())
      report.remarks.push_back(std::move(remark));
  };
  Remotes::of(tree).push_alone([&] { remote.watch(work, show_progress); }, show_progress);
  return report;
}

}  // namespace ckptfs::remote
