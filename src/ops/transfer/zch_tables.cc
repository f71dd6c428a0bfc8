#include "ops/transfer/zch_tables.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/tensors/name_filter.h"

namespace ckptfs::ops {
namespace {

constexpr std::string_view kEmbeddingsKey = "_embedding_module.";
constexpr std::string_view kCollectionKey = "_managed_collision_collection.";

bool has_rows_of(const WholeTensor& tensor, const ZchTable& table) {
  return !tensor.shape.empty() && tensor.shape[0] == table.rows();
}

// Embeddings are ROOT_embedding_module.KIND.TABLE.weight, and their optimizer state goes on from
// there. Wrappers may add to ROOT, so the table whose own ends most like it wins.
ZchTable* table_in_name(std::vector<ZchTable>& tables, std::string_view name) {
  const size_t at = name.find(kEmbeddingsKey);
  if (at == std::string_view::npos) return nullptr;
  const std::string_view root = name.substr(0, at);
  const std::vector<std::string_view> keys = split(name.substr(at), '.');
  ZchTable* best = nullptr;
  ptrdiff_t best_length = -1;
  for (ZchTable& table : tables) {
    if (keys.size() < 3 || keys[2] != table.name) continue;
    const std::string own = table.module.substr(0, table.module.find(kCollectionKey));
    const ptrdiff_t length =
        own == root ? PTRDIFF_MAX
                    : std::mismatch(own.rbegin(), own.rend(), root.rbegin(), root.rend()).first -
                          own.rbegin();
    if (length >= best_length) best = length > best_length ? &table : nullptr;
    best_length = std::max(best_length, length);
  }
  return best;
}

// Numbered state can only be a table's if nothing else has that many rows.
void adopt_numbered_state(const IndexedTag& tag, ZchTable& table) {
  const bool has_rival = std::ranges::any_of(tag.tensors, [&](const WholeTensor& tensor) {
    return has_rows_of(tensor, table) && !is_numbered_state(tensor) &&
           std::ranges::count(table.members, &tensor) == 0;
  });
  if (has_rival) return;
  table.members.insert(table.members.end(), table.doubtful.begin(), table.doubtful.end());
  table.doubtful.clear();
}

ZchTable& table_for_owner(std::vector<ZchTable>& tables, const RowOwner& owner) {
  const auto is_meant = [&](const ZchTable& table) { return table.matches(owner.table); };
  const auto count = std::ranges::count_if(tables, is_meant);
  if (count != 1) {
    fail(EINVAL, "--per-row needs one table, but {} of the target's match '{}'", count,
         owner.table);
  }
  return *std::ranges::find_if(tables, is_meant);
}

void assign_to_table(std::vector<ZchTable>& tables, const WholeTensor& tensor,
                     const std::vector<RowOwner>& owners) {
  for (ZchTable& table : tables) {
    if (!tensor.name.starts_with(table.module)) continue;
    const std::string_view leaf = std::string_view(tensor.name).substr(table.module.size());
    if (leaf == kZchBucket) return;
    if (leaf.starts_with("_hash_zch_") || leaf.starts_with("_mch_") || leaf == kZchSegments) {
      return table.members.push_back(&tensor);
    }
  }
  if (ZchTable* table = table_in_name(tables, tensor.name)) {
    // Not a step count, for example.
    if (tensor.elements() > 1) table->members.push_back(&tensor);
    return;
  }
  for (const RowOwner& owner : owners) {
    if (!matches_glob(owner.tensors, tensor.name)) continue;
    if (owner.table.empty()) return;
    ZchTable& table = table_for_owner(tables, owner);
    if (has_rows_of(tensor, table)) return table.members.push_back(&tensor);
  }
  for (ZchTable& table : tables) {
    if (has_rows_of(tensor, table)) table.doubtful.push_back(&tensor);
  }
}

}  // namespace

bool is_numbered_state(const WholeTensor& tensor) {
  const std::vector<std::string_view> keys = split(tensor.name, '.');
  return keys.size() == 3 && keys[0] == "optimizer" && is_all_digits(keys[1]);
}

bool ZchTable::matches(const std::string& glob) const {
  return matches_glob(glob, name) || matches_glob(glob + '.', module);
}

std::vector<ZchTable> find_zch_tables(const IndexedTag& tag, const std::vector<RowOwner>& owners) {
  std::vector<ZchTable> tables;
  for (const WholeTensor& tensor : tag.tensors) {
    const std::vector<std::string_view> keys = split(tensor.name, '.');
    if (keys.empty() || (keys.back() != kZchIdentities && keys.back() != kZchSortedIds)) continue;
    tables.push_back({.name = std::string(keys.size() > 1 ? keys[keys.size() - 2] : "table"),
                      .module = tensor.name.substr(0, tensor.name.rfind(keys.back())),
                      .is_sorted = keys.back() == kZchSortedIds,
                      .ids = &tensor});
  }
  for (const WholeTensor& tensor : tag.tensors) assign_to_table(tables, tensor, owners);
  for (ZchTable& table : tables) adopt_numbered_state(tag, table);
  return tables;
}

}  // namespace ckptfs::ops
