#include "store/health/repair_log.h"

#include "base/error.h"
#include "base/log.h"
#include "base/wire.h"

namespace ckptfs {
namespace {

constexpr size_t kMostRepairsKept = 20;

}  // namespace

RepairLog::RepairLog(const StoreFolder& folder, bool read_only)
    : folder_(folder), read_only_(read_only) {
  if (!folder.os().exists(folder.repairs())) return;
  try {
    const auto file = folder.os().open(folder.repairs(), Os::Open::read);
    Bytes frame(std::min(file->size(), kMiB));
    file->read(0, frame);
    const Bytes entries = decompress_metadata(frame, kMiB);
    for (WireReader in(entries); !in.done();) {
      repairs_.lock()->push_back({in.signed_number(), in.text()});
    }
  } catch (const Error& error) {
    log_error(fmt::format("cannot read the list of repairs: {}", error.what()));
  }
}

void RepairLog::add(const std::string& text) {
  log_info(text);
  const auto repairs = repairs_.lock();
  std::erase_if(*repairs, [&](const Repair& old) { return old.text == text; });
  if (repairs->size() >= kMostRepairsKept) repairs->erase(repairs->begin());
  repairs->push_back({folder_.os().now(), text});
  if (read_only_) return;
  WireWriter out;
  for (const Repair& repair : *repairs) {
    out.signed_number(repair.time);
    out.text(repair.text);
  }
  try {
    folder_.os()
        .open(folder_.repairs(), Os::Open::replace)
        ->write(0, compress_metadata(out.bytes()));
  } catch (const Error& error) {
    log_error(fmt::format("cannot keep the list of repairs: {}", error.what()));
  }
}

}  // namespace ckptfs
