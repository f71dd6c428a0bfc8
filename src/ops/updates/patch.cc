#include "ops/updates/patch.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/output.h"
#include "ops/tensors/storage.h"
#include "ops/tensors/tag_editor.h"
#include "ops/updates/patch_record.h"
#include "ops/updates/sparse_files.h"

namespace ckptfs::ops {
namespace {

struct PatchedTensor {
  std::string key;
  TagTensor from;
  TagTensor to;
  uint64_t digest_before = 0;
  uint64_t digest_after = 0;
  uint64_t changed = 0;
  std::vector<uint64_t> changed_chunks;  // by their first elements
  uint64_t indices_offset = 0;           // after the header
  uint64_t values_offset = 0;

  uint64_t elements() const { return from.tensor->elements(); }
  size_t width() const { return size_of(from.tensor->dtype); }
  DType index_type() const { return elements() <= INT32_MAX ? DType::i32 : DType::i64; }
  bool is_smaller_whole() const {
    return elements() * width() <= changed * (width() + size_of(index_type()));
  }
};

[[noreturn]] void fail_unpatchable(const TagTensor& tensor, std::string_view problem) {
  fail(EINVAL, "a patch changes only values, but {} {}; leave it out with --exclude",
       formats::quoted_name(tensor.name()), problem);
}

std::vector<PatchedTensor> pair_for_patch(const Targets& from, const Tag& to) {
  const std::vector<TagTensor> offered = tensors_of(to);
  const auto pairs = pair_tensors(from.all(), offered);
  std::vector<bool> is_paired(offered.size());
  std::vector<PatchedTensor> tensors;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const TagTensor& old = from.all()[i];
    if (pairs[i]) is_paired[*pairs[i]] = true;
    if (!from.filter().admits(old)) continue;
    if (!pairs[i]) fail_unpatchable(old, "is only in " + from.tag().path);
    const formats::Tensor& now = *offered[*pairs[i]].tensor;
    if (now.dtype != old.tensor->dtype || now.foreign_type != old.tensor->foreign_type) {
      fail_unpatchable(old, "changes its type");
    }
    if (now.shape != old.tensor->shape) fail_unpatchable(old, "changes its shape");
    tensors.push_back({.key = from.key_of(i), .from = old, .to = offered[*pairs[i]]});
  }
  for (size_t i = 0; i < offered.size(); ++i) {
    if (!is_paired[i] && from.filter().admits(offered[i])) {
      fail_unpatchable(offered[i], "is only in " + to.path);
    }
  }
  return tensors;
}

template <typename Bits, typename Visit>
void visit_unequal_as(ByteView a, ByteView b, Visit visit) {
  for (size_t at = 0; at < a.size(); at += sizeof(Bits)) {
    if (load<Bits>(&a[at]) != load<Bits>(&b[at])) visit(at / sizeof(Bits));
  }
}

// Calls `visit` with the number of each element whose bits differ.
template <typename Visit>
void visit_unequal(size_t width, ByteView a, ByteView b, Visit visit) {
  if (width == 1) visit_unequal_as<uint8_t>(a, b, visit);
  if (width == 2) visit_unequal_as<uint16_t>(a, b, visit);
  if (width == 4) visit_unequal_as<uint32_t>(a, b, visit);
  if (width == 8) visit_unequal_as<uint64_t>(a, b, visit);
}

using PatchStep = std::function<void(uint64_t bytes)>;

void survey_for_patch(PatchedTensor& tensor, const PatchStep& step) {
  for (uint64_t first = 0; first < tensor.elements(); first += kChunkElements) {
    const Buffer before = tensor.from.read_chunk(first);
    const uint64_t digest = chunk_digest(first, before.view());
    tensor.digest_before += digest;
    step(before.size());
    if (share_blocks(tensor.from, tensor.to, first, before.size() / tensor.width())) {
      tensor.digest_after += digest;
      continue;
    }
    const Buffer after = tensor.to.read_chunk(first);
    tensor.digest_after += chunk_digest(first, after.view());
    uint64_t changed = 0;
    visit_unequal(tensor.width(), before.view(), after.view(), [&](size_t) { ++changed; });
    tensor.changed += changed;
    if (changed != 0) tensor.changed_chunks.push_back(first);
  }
}

// Applying a patch keeps the base's layout, in which a change to one view shows in the others.
void require_ties_kept(std::span<const PatchedTensor> tensors) {
  std::vector<TagTensor> views;
  for (const PatchedTensor& tensor : tensors) views.push_back(tensor.from);
  const auto shift = [](const PatchedTensor& tensor) {
    return std::pair(tensor.to.file, tensor.to.tensor->offset - tensor.from.tensor->offset);
  };
  for (const std::vector<size_t>& group : overlapping_groups(views)) {
    if (std::ranges::all_of(group, [&](size_t i) { return tensors[i].changed == 0; })) continue;
    const PatchedTensor& first = tensors[group[0]];
    const auto is_laid_alike = [&](size_t i) {
      return shift(tensors[i]) == shift(first) &&
             tensors[i].from.tensor->strides == tensors[i].to.tensor->strides;
    };
    const auto is_equal_twin = [&](size_t i) {
      return is_same_view(tensors[i].from, first.from) &&
             tensors[i].digest_after == first.digest_after;
    };
    if (!std::ranges::all_of(group, is_laid_alike) && !std::ranges::all_of(group, is_equal_twin)) {
      fail_unpatchable(first.from, fmt::format("stops sharing its storage with {}",
                                               formats::quoted_name(views[group[1]].name())));
    }
  }
}

// Sets each tensor's offsets. Wider types come first, so that every array is aligned.
std::vector<formats::Tensor> lay_out_patch(std::span<PatchedTensor> tensors, uint64_t& size) {
  std::vector<formats::Tensor> arrays;
  const auto add = [&](std::string name, DType type, std::vector<uint64_t> shape) {
    arrays.push_back({.name = std::move(name), .dtype = type, .shape = std::move(shape)});
    return std::exchange(size, size + arrays.back().span());
  };
  for (const size_t width : {8, 4, 2, 1}) {
    for (PatchedTensor& tensor : tensors) {
      if (tensor.changed == 0) continue;
      const bool whole = tensor.is_smaller_whole();
      if (!whole && size_of(tensor.index_type()) == width) {
        tensor.indices_offset =
            add(tensor.key + std::string(kIndicesSuffix), tensor.index_type(), {tensor.changed});
      }
      if (tensor.width() == width) {
        tensor.values_offset =
            add(tensor.key + std::string(kValuesSuffix), tensor.from.tensor->dtype,
                whole ? tensor.from.tensor->shape : std::vector{tensor.changed});
      }
    }
  }
  return arrays;
}

void write_patch_arrays(const PatchedTensor& tensor, OutputFile& file, uint64_t header_size,
                        const PatchStep& step) {
  const size_t width = tensor.width();
  if (tensor.is_smaller_whole()) {
    for (uint64_t first = 0; first < tensor.elements(); first += kChunkElements) {
      const Buffer after = tensor.to.read_chunk(first);
      file.write(header_size + tensor.values_offset + first * width, after.view());
      step(after.size());
    }
    return;
  }
  const size_t index_width = size_of(tensor.index_type());
  uint64_t written = 0;
  for (const uint64_t first : tensor.changed_chunks) {
    const Buffer before = tensor.from.read_chunk(first);
    const Buffer after = tensor.to.read_chunk(first);
    Buffer indices(after.size() / width * index_width);
    Buffer values(after.size());
    uint64_t count = 0;
    visit_unequal(width, before.view(), after.view(), [&](size_t at) {
      const uint64_t index = first + at;
      std::memcpy(indices.data() + count * index_width, &index, index_width);
      std::memcpy(values.data() + count++ * width, after.data() + at * width, width);
    });
    file.write(header_size + tensor.indices_offset + written * index_width,
               indices.view().first(count * index_width));
    file.write(header_size + tensor.values_offset + written * width,
               values.view().first(count * width));
    written += count;
    step(after.size());
  }
  if (written != tensor.changed) {
    fail(EBUSY, "{} is being changed; wait until it has been written", tensor.to.file->path);
  }
}

}  // namespace

uint64_t write_patch(Tree& tree, const Tag& from, const Tag& to, const NameFilter& filter,
                     const std::string& path, const Progress& progress) {
  if (filter.include.empty()) {
    require_chosen_files_readable(from, filter);
    require_chosen_files_readable(to, filter);
  }
  const Targets targets(from, filter);
  std::vector<PatchedTensor> tensors = pair_for_patch(targets, to);
  if (tensors.empty()) fail(EINVAL, "{} has no tensors to patch", from.path);
  const auto file = OutputFile::create(tree, path);

  uint64_t done = 0;
  uint64_t total = 0;
  for (const PatchedTensor& tensor : tensors) total += 2 * tensor.elements() * tensor.width();
  const PatchStep step = [&](uint64_t bytes) {
    done += bytes;
    if (progress) progress(done, total);
  };
  auto record = new_patch_record(tensors.size() == targets.all().size());
  for (PatchedTensor& tensor : tensors) {
    survey_for_patch(tensor, step);
    record_tensor(record, tensor.key, *tensor.from.tensor, tensor.digest_before,
                  tensor.digest_after);
    if (tensor.changed != 0) require_rewritable(from, tensor.from);
  }
  require_ties_kept(tensors);

  uint64_t data_size = 0;
  const Bytes header = formats::safetensors_header(lay_out_patch(tensors, data_size), record);
  if (header.size() > formats::kMaxSafetensorsHeader) {
    fail(EFBIG, "{} has too many tensors for one patch; choose some with --include", from.path);
  }
  file->write(0, header);
  for (const PatchedTensor& tensor : tensors) {
    if (tensor.changed != 0) write_patch_arrays(tensor, *file, header.size(), step);
  }
  file->publish(progress);
  return header.size() + data_size;
}

}  // namespace ckptfs::ops
