#include "checkpoint/provenance.h"

#include <nlohmann/json.hpp>

namespace ckptfs::checkpoint {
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

void record_provenance(TreeEdit& edit, Ino tag, const Provenance& provenance) {
  edit.set_xattr(tag, kOriginAttribute, serialize_provenance(provenance));
}

std::optional<Provenance> provenance_of(const IndexView& index, Ino tag) {
  return parse_provenance(index.xattr(tag, kOriginAttribute).value_or(""));
}

std::optional<Provenance> lossy_origin(const IndexView& index, Ino ino) {
  for (; ino != 0; ino = index.parent_of(ino)) {
    if (auto origin = provenance_of(index, ino); origin && origin->lossy) return origin;
  }
  return std::nullopt;
}

}  // namespace ckptfs::checkpoint
