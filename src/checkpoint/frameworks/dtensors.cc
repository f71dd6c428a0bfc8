#include "checkpoint/frameworks/dtensors.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "checkpoint/joined/rank_parts.h"
#include "formats/saturating.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint {
namespace {

using formats::quoted_name;
using formats::pickle::Value;
using Counts = std::vector<uint64_t>;

// Classes with __slots__ keep their attributes second in a pair.
const Value& attribute_in(const Value& state, std::string_view key) {
  const Value& own = state.kind() == formats::pickle::Kind::tuple ? state.item(1) : state;
  const Value& found = own.find(key);
  return found.is_none() ? state.item(0).find(key) : found;
}

// The arguments that each subclass of Tensor is rebuilt from, by its name in the file's layout.
class SubclassFinder {
 public:
  explicit SubclassFinder(const Value& root) { visit(root, "", 0); }

  const Value& find(const std::string& name, const TagFile& file) const {
    const auto found = found_.find(name);
    if (found == found_.end()) {
      fail(ENOTSUP, "{} holds {} inside an object, where it cannot be joined", file.path,
           quoted_name(name));
    }
    return *found->second;
  }

 private:
  void visit(const Value& value, const std::string& name, size_t depth) {
    constexpr size_t kDeepest = 8;
    if (value.name().starts_with("torch._tensor._rebuild_from_type")) {
      found_.emplace(name, &value.arguments());
      return;
    }
    if (value.name().starts_with("torch._utils._rebuild_parameter")) {
      return visit(value.arguments().item(0), name, kDeepest);
    }
    if (depth >= kDeepest || !seen_.insert(value.id()).second) return;
    const auto below = [&](std::string_view key) {
      return fmt::format("{}{}{}", name, name.empty() ? "" : ".", key);
    };
    const auto entries = value.entries();
    for (size_t i = 0; i < entries.size(); i += 2) {
      const auto number = entries[i]->integer();
      visit(*entries[i + 1], below(number ? std::to_string(*number) : entries[i]->text()),
            depth + 1);
    }
    for (size_t i = 0; i < value.items().size(); ++i) {
      visit(value.item(i), below(std::to_string(i)), depth + 1);
    }
  }

  std::unordered_map<std::string, const Value*> found_;
  std::unordered_set<uint32_t> seen_;
};

// One dimension of a mesh, along which a tensor is cut.
struct MeshCut {
  size_t mesh_axis = 0;
  uint64_t axis = 0;
  uint64_t split_factor = 1;
};

// One rank's share of a tensor.
struct LocalShare {
  SavedTensor saved;  // under its whole name and shape, with the stored tensor as its piece
  std::optional<Counts> offsets;  // of a ShardedTensor
  std::vector<MeshCut> cuts;      // of a DTensor, with its rank's place in the mesh
  Counts coordinate;
};

[[noreturn]] void refuse_share(const LocalShare& share, std::string_view what) {
  fail(ENOTSUP, "{} in {} {}", quoted_name(share.saved.tensor.name),
       share.saved.tensor.pieces[0].file->path, what);
}

// Returns whether the rank is in the tensor's mesh.
bool read_placements(const Value& spec, LocalShare& share) {
  const Value& place =
      attribute_in(attribute_in(spec.state(), "mesh").state(), "_coordinate_on_dim");
  const auto placements = attribute_in(spec.state(), "placements").items();
  if (place.is_none() && share.saved.tensor.pieces[0].count == 0) return false;
  share.coordinate = place.counts(formats::kMaxRank).value_or(Counts());
  if (placements.empty() || share.coordinate.size() != placements.size()) {
    refuse_share(share, "does not say where its rank is in the mesh");
  }
  for (size_t i = 0; i < placements.size(); ++i) {
    const Value& placement = *placements[i];
    if (placement.name().ends_with(".Replicate")) continue;
    const auto axis = attribute_in(placement.state(), "dim").count();
    if (!placement.name().ends_with("Shard") || !axis || *axis >= share.saved.tensor.shape.size()) {
      refuse_share(share, fmt::format("has the placement {}, which cannot be joined",
                                      quoted_name(placement.name())));
    }
    share.cuts.push_back(
        {i, *axis, attribute_in(placement.state(), "split_factor").count().value_or(1)});
  }
  return true;
}

void read_shares(const SharedFile& file, std::vector<LocalShare>& shares) {
  const formats::pickle::Document document = formats::load_torch_object(*file->view);
  const SubclassFinder subclasses(document.root());
  for (SavedTensor& saved : tensors_in(file, document)) {
    const formats::Tensor& stored = *saved.tensor.pieces[0].stored;
    if (is_part_of_mesh(stored)) continue;
    const size_t keys = keys_below_sharded_tensor(stored);
    LocalShare& share = shares.emplace_back(LocalShare{std::move(saved)});
    if (keys == 0) continue;
    size_t suffix = 0;
    for (const formats::Key& key : std::span(stored.path).last(keys)) suffix += key.text.size() + 1;
    const Value& given = subclasses.find(stored.name.substr(0, stored.name.size() - suffix), *file);
    WholeTensor& tensor = share.saved.tensor;
    tensor.name.resize(tensor.name.size() - suffix);
    share.saved.path.resize(share.saved.path.size() - keys);
    if (tensor.name.ends_with("_flat_param")) refuse_share(share, "is several parameters in one");
    const auto shape = given.item(2).item(2).counts(formats::kMaxRank);
    if (!shape) refuse_share(share, "does not say what its whole shape is");
    tensor.shape = *shape;
    if (keys == 1) {
      if (!read_placements(attribute_in(given.item(3), "_spec"), share)) shares.pop_back();
      continue;
    }
    const Value& shard = given.item(3).item(0).item(std::stoul(stored.path.end()[-2].text));
    share.offsets = attribute_in(attribute_in(shard.state(), "metadata").state(), "shard_offsets")
                        .counts(formats::kMaxRank);
    if (!share.offsets) refuse_share(share, "does not say where its shard belongs");
  }
}

// Each cut divides what the ones before it left, as torch.chunk does. FSDP over tensor parallelism
// comes first in the mesh but cuts last, and its split factor says so.
Counts offsets_in_mesh(LocalShare& share, const Counts& mesh) {
  std::ranges::stable_sort(share.cuts, {}, &MeshCut::split_factor);
  Counts shape = share.saved.tensor.shape;
  Counts offsets(shape.size());
  Counts ways(shape.size(), 1);
  for (const MeshCut& cut : share.cuts) {
    if (cut.split_factor != 1 && cut.split_factor != ways[cut.axis]) {
      refuse_share(share, "is sharded in strides, which cannot be joined");
    }
    uint64_t& extent = shape[cut.axis];
    const uint64_t chunk = divide_up(extent, mesh[cut.mesh_axis]);
    const uint64_t start =
        std::min(extent, formats::saturating_multiply(chunk, share.coordinate[cut.mesh_axis]));
    offsets[cut.axis] += start;
    extent = std::min(chunk, extent - start);
    ways[cut.axis] = formats::saturating_multiply(ways[cut.axis], mesh[cut.mesh_axis]);
  }
  const Piece& piece = share.saved.tensor.pieces[0];
  if (piece.stored->shape != shape && (piece.count != 0 || formats::elements_in(shape) != 0)) {
    fail(EINVAL,
         "the shard of {} in {} is not as large as its share; a rank's file is missing, "
         "or is from another save",
         quoted_name(share.saved.tensor.name), piece.file->path);
  }
  return offsets;
}

}  // namespace

bool is_part_of_mesh(const formats::Tensor& stored) {
  return stored.name.find("._spec.mesh.") != std::string::npos;
}

std::vector<SavedTensor> join_dtensors(std::span<const SharedFile> files) {
  std::vector<LocalShare> shares;
  for (const SharedFile& file : files) read_shares(file, shares);
  // torch has changed how it records a mesh's shape, but its ranks' places tell it too.
  std::unordered_map<std::string, Counts> meshes;
  for (const LocalShare& share : shares) {
    Counts& mesh = meshes[share.saved.tensor.name];
    mesh.resize(std::max(mesh.size(), share.coordinate.size()));
    for (size_t i = 0; i < share.coordinate.size(); ++i) {
      mesh[i] = std::max(mesh[i], share.coordinate[i] + 1);
    }
  }
  RankParts parts;
  for (LocalShare& share : shares) {
    Piece& piece = share.saved.tensor.pieces[0];
    const SharedFile file = piece.file;
    if (!share.coordinate.empty()) {
      share.offsets = offsets_in_mesh(share, meshes[share.saved.tensor.name]);
    }
    if (share.offsets && piece.count != 0) piece = box_piece(file, *piece.stored, *share.offsets);
    parts.add(std::move(share.saved), file->path);
  }
  return std::move(parts).finish();
}

}  // namespace ckptfs::checkpoint
