#include "remote/records/catalog.h"
#include <algorithm>

namespace ckptfs::remote {

Catalog::Catalog(Records records, std::vector<std::string> damage)
    : records_(std::move(records)), damage_(std::move(damage)) {
  for (const auto& [name, record] : records_)
    replaced_.insert(record->replaces.begin(), record->replaces.end());
  // Ties are broken by content, so that every node picks the same.
  const auto rank = [](const Operation& op) { return std::tie(op.revised, op.writer, op.file); };
  for (const auto& [name, record] : records_) {
    if (is_replaced(name)) continue;
    for (const Operation& op : record->operations) {
      const Operation*& last = operations_[op.key];
      if (last == nullptr || rank(op) > rank(*last)) last = &op;
    }
  }
  std::vector<const Operation*> all;
  all.reserve(operations_.size());
  for (const auto& [key, op] : operations_) {
    all.push_back(op);
    if (op->has_data()) files_.insert(op->file);
    newest_ = std::max({newest_, op->time, op->revised});
  }
  folder_.emplace(std::move(all));
}

const Operation* Catalog::find(uint64_t key) const {
  const auto found = operations_.find(key);
  return found == operations_.end() ? nullptr : found->second;
}

}  // namespace ckptfs::remote
