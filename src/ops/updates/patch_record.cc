#include "ops/updates/patch_record.h"

#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "ops/updates/sparse_files.h"

namespace ckptfs::ops {
namespace {

constexpr const char* kPatchVersionKey = "ckptfs_patch";
constexpr const char* kPatchVersion = "1";
constexpr const char* kPatchScopeKey = "scope";
constexpr std::string_view kPatchTensorPrefix = "tensor:";
constexpr size_t kDigestDigits = 16;

struct RecordedTensor {
  std::string key;
  TagTensor tensor;
  uint64_t before = 0;
  uint64_t after = 0;
};

std::string type_and_shape_of(const formats::Tensor& tensor) {
  return fmt::format(
      "{} {}", tensor.foreign_type.empty() ? name_of(tensor.dtype) : printable(tensor.foreign_type),
      bracketed(tensor.shape));
}

[[noreturn]] void fail_wrong_base(const UpdateFile& patch, const Targets& targets,
                                  std::string_view key, std::string_view problem) {
  fail(EINVAL, "{} was made from another base than {}: {} {}", patch.path, targets.tag().path,
       formats::quoted_name(key), problem);
}

// Takes a digest and the space after it off the front of `text`.
uint64_t take_digest(std::string_view& text, const UpdateFile& patch) {
  uint64_t digest = 0;
  if (text.size() <= kDigestDigits ||
      std::from_chars(text.data(), &text[kDigestDigits], digest, 16).ptr != &text[kDigestDigits]) {
    fail_damaged("the metadata of the patch {} is damaged", patch.path);
  }
  text.remove_prefix(kDigestDigits + 1);
  return digest;
}

std::vector<RecordedTensor> recorded_tensors(const UpdateFile& patch,
                                             const formats::SafetensorsMetadata& record,
                                             const Targets& targets) {
  std::vector<RecordedTensor> tensors;
  std::vector<bool> is_recorded(targets.all().size());
  for (const auto& [name, value] : record) {
    if (!name.starts_with(kPatchTensorPrefix)) continue;
    const std::string key = name.substr(kPatchTensorPrefix.size());
    const auto index = targets.index_of(key);
    if (!(index ? targets.filter().admits(targets.all()[*index]) : targets.would_admit(key)))
      continue;
    if (!index) fail_wrong_base(patch, targets, key, "is missing, or in several files");
    is_recorded[*index] = true;
    std::string_view text = value;
    tensors.push_back(
        {key, targets.all()[*index], take_digest(text, patch), take_digest(text, patch)});
    if (const std::string kind = type_and_shape_of(*targets.all()[*index].tensor); kind != text) {
      fail_wrong_base(patch, targets, key, fmt::format("is {}, not {}", kind, printable(text)));
    }
  }
  const auto scope = record.find(kPatchScopeKey);
  if (scope != record.end() && scope->second == "some") return tensors;
  for (size_t i = 0; i < is_recorded.size(); ++i) {
    if (!is_recorded[i] && targets.filter().admits(targets.all()[i])) {
      fail_wrong_base(patch, targets, targets.key_of(i), "was not in its base");
    }
  }
  return tensors;
}

void check_base_digests(const UpdateFile& patch, const Targets& targets,
                        std::span<const RecordedTensor> tensors, const Progress& progress) {
  uint64_t done = 0;
  uint64_t total = 0;
  for (const RecordedTensor& recorded : tensors) {
    total += recorded.tensor.tensor->value_bytes();
  }
  for (const RecordedTensor& recorded : tensors) {
    const formats::Tensor& tensor = *recorded.tensor.tensor;
    uint64_t digest = 0;
    for (uint64_t first = 0; first < tensor.elements(); first += kChunkElements) {
      const Buffer chunk = recorded.tensor.read_chunk(first);
      digest += chunk_digest(first, chunk.view());
      done += chunk.size();
      if (progress) progress(done, total);
    }
    if (digest != recorded.before)
      fail_wrong_base(patch, targets, recorded.key, "has other values");
  }
}

[[noreturn]] void fail_wrong_result(const std::string& patch, std::string_view key) {
  fail_damaged("the patch {} is damaged: it does not give the recorded values of {}", patch,
               formats::quoted_name(key));
}

Edit with_result_check(const Edit& edit, const RecordedTensor& recorded, const std::string& patch) {
  const auto run = [=](const EditSink& sink) {
    uint64_t digest = recorded.before;
    const auto write = [&](uint64_t first, ByteView values) {
      Buffer old(values.size());
      edit.target.read(first, old.span());
      digest += chunk_digest(first, values) - chunk_digest(first, old.view());
      sink.write(first, values);
    };
    edit.run({write, sink.keep_alive});
    if (digest != recorded.after) fail_wrong_result(patch, recorded.key);
  };
  return {edit.target, run};
}

}  // namespace

uint64_t chunk_digest(uint64_t first, ByteView values) {
  return hash64(values, first);
}

formats::SafetensorsMetadata new_patch_record(bool whole) {
  return {{kPatchVersionKey, kPatchVersion},
          {kModeKey, "set"},
          {kPatchScopeKey, whole ? "all" : "some"}};
}

void record_tensor(formats::SafetensorsMetadata& record, const std::string& key,
                   const formats::Tensor& tensor, uint64_t digest_before, uint64_t digest_after) {
  record[std::string(kPatchTensorPrefix) + key] =
      fmt::format("{:016x} {:016x} {}", digest_before, digest_after, type_and_shape_of(tensor));
}

bool is_patch_record(const formats::SafetensorsMetadata& metadata) {
  return metadata.contains(kPatchVersionKey);
}

std::vector<Edit> patch_edits(const UpdateFile& file, const formats::SafetensorsMetadata& record,
                              const Targets& targets, const Progress& progress) {
  if (const std::string& version = record.at(kPatchVersionKey); version != kPatchVersion) {
    fail(ENOTSUP, "{} is a patch of version {}; it needs a newer ckptfs", file.path,
         formats::quoted_name(version));
  }
  const std::vector<RecordedTensor> tensors = recorded_tensors(file, record, targets);
  std::map<std::string, Edit> unchecked = indexed_edits(file, targets, SparseMode::set);
  check_base_digests(file, targets, tensors, progress);
  std::vector<Edit> edits;
  for (const RecordedTensor& recorded : tensors) {
    if (const auto edit = unchecked.extract(recorded.key)) {
      edits.push_back(with_result_check(edit.mapped(), recorded, file.path));
    } else if (recorded.before != recorded.after) {
      fail_wrong_result(file.path, recorded.key);
    }
  }
  if (!unchecked.empty()) fail_wrong_result(file.path, unchecked.begin()->first);
  return edits;
}

}  // namespace ckptfs::ops
