#include "ops/updates/sparse_files.h"

#include "base/error.h"
#include "formats/scipy_sparse.h"
#include "ops/updates/sparse_edit.h"

namespace ckptfs::ops {
namespace {

struct IndexedArrays {
  std::optional<UpdateTensor> indices;
  std::optional<UpdateTensor> values;
};

std::map<std::string, IndexedArrays> indexed_arrays_in(const UpdateFile& file) {
  std::map<std::string, IndexedArrays> arrays;
  for (const UpdateTensor& array : tensors_in(file)) {
    const std::string& name = array.tensor.name;
    const std::string key = name.substr(0, name.rfind('.'));
    if (name.ends_with(kIndicesSuffix)) {
      arrays[key].indices = array;
    } else if (name.ends_with(kValuesSuffix)) {
      arrays[key].values = array;
    } else {
      fail(EINVAL, "{} is no sparse update: {} is named neither NAME.indices nor NAME.values",
           file.path, formats::quoted_name(name));
    }
  }
  return arrays;
}

SparseEntries indexed_entries(const UpdateTensor& indices, const UpdateTensor& values,
                              const TagTensor& target) {
  const std::string name = formats::quoted_name(target.name());
  const DType type = indices.tensor.dtype;
  if (!formats::can_index(type)) {
    fail(EINVAL, "the indices of {} are {}, not integers", name, name_of(type));
  }
  if (indices.tensor.shape.size() != 1) {
    fail(EINVAL,
         "the indices of {} have the shape {}; give one list of positions in tensor.flatten()",
         name, bracketed(indices.tensor.shape));
  }
  if (values.tensor.shape != indices.tensor.shape) {
    fail(EINVAL, "{} has {} indices, but values of the shape {}", name, indices.tensor.shape[0],
         bracketed(values.tensor.shape));
  }
  const uint64_t limit = target.tensor->elements();
  const auto scan = [=](const formats::EntryVisitor& visit) {
    const uint64_t count = indices.tensor.elements();
    const size_t width = size_of(type);
    std::vector<uint64_t> positions;
    Bytes batch;
    for (uint64_t first = 0; first < count; first += positions.size()) {
      positions.resize(std::min(count - first, formats::kEntryBatch));
      batch.resize(positions.size() * width);
      indices.read(first, batch);
      for (size_t i = 0; i < positions.size(); ++i) {
        const formats::WideInteger index = formats::load_integer(type, &batch[i * width]);
        if (index < 0 || index >= limit) {
          fail(ERANGE, "index {} is out of range for {}, which has {} values", index, name, limit);
        }
        positions[i] = static_cast<uint64_t>(index);
      }
      batch.resize(positions.size() * size_of(values.tensor.dtype));
      values.read(first, batch);
      visit(positions, batch);
    }
  };
  return {values.tensor.dtype, scan};
}

// The matrix may split the tensor's axes at any one place.
bool is_flattened_to(std::span<const uint64_t> shape, const formats::ScipyMatrix& matrix) {
  for (size_t split = 0; split <= shape.size(); ++split) {
    if (formats::elements_in(shape.first(split)) == matrix.rows() &&
        formats::elements_in(shape.subspan(split)) == matrix.columns()) {
      return true;
    }
  }
  return false;
}

}  // namespace

SparseMode parse_sparse_mode(std::string_view text) {
  if (text == "set") return SparseMode::set;
  if (text == "add") return SparseMode::add;
  fail(EINVAL, "the mode is set or add, not {}", formats::quoted_name(text));
}

std::map<std::string, Edit> indexed_edits(const UpdateFile& file, const Targets& targets,
                                          SparseMode mode) {
  std::map<std::string, Edit> edits;
  for (const auto& [key, arrays] : indexed_arrays_in(file)) {
    const std::string name = formats::quoted_name(key);
    if (!arrays.values) fail(EINVAL, "{} has indices but no values for {}", file.path, name);
    const auto target = targets.find(key);
    if (!target) continue;
    if (!arrays.indices && arrays.values->tensor.shape != target->tensor->shape) {
      fail(EINVAL, "{} has no indices for {}, so its values need the shape {}, not {}", file.path,
           name, bracketed(target->tensor->shape), bracketed(arrays.values->tensor.shape));
    }
    SparseEntries entries = arrays.indices
                                ? indexed_entries(*arrays.indices, *arrays.values, *target)
                                : every_element_of(*arrays.values);
    edits.emplace(key, sparse_edit(*target, std::move(entries), mode));
  }
  return edits;
}

std::optional<Edit> scipy_edit(const UpdateFile& file, const std::string& key,
                               const Targets& targets, SparseMode mode) {
  const auto naming_the_file = [file](const std::function<void()>& read) {
    try {
      read();
    } catch (const Error& error) {
      if (error.code() == ECANCELED) throw;
      fail(error.code(), "cannot apply {}: {}", file.path, error.what());
    }
  };
  std::shared_ptr<const formats::ScipyMatrix> matrix;
  naming_the_file([&] { matrix = std::make_shared<formats::ScipyMatrix>(*file.bytes); });
  const auto target = targets.find(key);
  if (!target) return std::nullopt;
  if (!is_flattened_to(target->tensor->shape, *matrix)) {
    fail(EINVAL, "{} has the shape [{}, {}], but {} has {}", file.path, matrix->rows(),
         matrix->columns(), formats::quoted_name(key), bracketed(target->tensor->shape));
  }
  const auto scan = [=](const formats::EntryVisitor& visit) {
    naming_the_file([&] { matrix->scan(visit); });
  };
  return sparse_edit(*target, {matrix->dtype(), scan}, mode);
}

}  // namespace ckptfs::ops
