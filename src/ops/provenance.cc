#include "ops/provenance.h"

#include <nlohmann/json.hpp>

#include "store/names/names.h"

namespace ckptfs::ops {
namespace {

std::string serialize_provenance(const Provenance& provenance) {
  const nlohmann::json origin = {{"made_by", provenance.made_by},
                                 {"inputs", provenance.inputs},
                                 {"lossy", provenance.lossy},
                                 {"note", provenance.note},
                                 {"time_ns", provenance.time}};
  return origin.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<Provenance> parse_provenance(std::string_view text) {
  try {
    const nlohmann::json origin = nlohmann::json::parse(text);
    return Provenance{.made_by = origin.at("made_by").get<std::string>(),
                      .inputs = origin.at("inputs").get<std::vector<std::string>>(),
                      .lossy = origin.value("lossy", false),
                      .note = origin.value("note", ""),
                      .time = origin.value("time_ns", Time{0})};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;  // Anyone may set the attribute.
  }
}

}  // namespace

void record_provenance(Tree& tree, Ino tag, const Provenance& provenance) {
  tree.set_xattr(tag, kOriginAttribute, serialize_provenance(provenance), 0);
}

std::optional<Provenance> provenance_of(Tree& tree, Ino tag) {
  return parse_provenance(tree.xattr(tag, kOriginAttribute).value_or(""));
}

void record_provenance(Db& db, Ino tag, const Provenance& provenance) {
  names::set_xattr(db, tag, kOriginAttribute, serialize_provenance(provenance));
}

std::optional<Provenance> provenance_of(Db& db, Ino tag) {
  return parse_provenance(names::xattr(db, tag, kOriginAttribute).value_or(""));
}

std::optional<Provenance> lossy_origin(Db& db, Ino ino) {
  for (; ino != 0; ino = names::parent_of(db, ino)) {
    if (auto origin = provenance_of(db, ino); origin && origin->lossy) return origin;
  }
  return std::nullopt;
}

}  // namespace ckptfs::ops
