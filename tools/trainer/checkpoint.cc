#include "trainer/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/os.h"
#include "base/text.h"
#include "formats/elements.h"
#include "formats/safetensors.h"

namespace ckptfs::trainer {
namespace {

constexpr std::string_view kModelFile = "model.safetensors";
constexpr std::string_view kOptimizerFile = "optimizer.safetensors";

struct FlatTensor {
  std::string name;
  DType dtype;
  ByteView values;
};

template <typename T>
ByteView view_of(const T* values, size_t count) {
  return {reinterpret_cast<const uint8_t*>(values), count * sizeof(T)};
}

FlatTensor flat_tensor(std::string name, const Vector& values) {
  return {std::move(name), DType::f32, view_of(values.data(), values.size())};
}

std::string as_flags(const Settings& settings) {
  return fmt::format("--features {} --examples {} --batch {} --method {} --k {} --seed {}{}",
                     settings.features, settings.examples, settings.batch,
                     kMethodNames.at(static_cast<size_t>(settings.method)), settings.k,
                     settings.seed, settings.memory ? "" : " --no-memory");
}

void save_tensors(const std::string& folder, std::string_view name,
                  const std::vector<FlatTensor>& tensors) {
  std::vector<formats::Tensor> table;
  table.reserve(tensors.size());
  for (const FlatTensor& tensor : tensors) {
    table.push_back({.name = tensor.name,
                     .dtype = tensor.dtype,
                     .shape = {tensor.values.size() / size_of(tensor.dtype)}});
  }
  std::filesystem::create_directories(folder);
  const auto file = Os::real().open(join_path(folder, name), Os::Open::replace);
  const Bytes header = formats::safetensors_header(table);
  file->write(0, header);
  uint64_t offset = header.size();
  for (const FlatTensor& tensor : tensors) {
    file->write(offset, tensor.values);
    offset += tensor.values.size();
  }
}

class SavedTensors {
 public:
  SavedTensors(const std::string& folder, std::string_view name)
      : file_(Os::real().open(join_path(folder, name), Os::Open::read)),
        layout_(formats::inspect(*file_)) {
    if (!layout_.problem.empty())
      fail(EINVAL, "cannot load {}: {}", file_->path(), layout_.problem);
  }

  Bytes values(std::string_view name, DType dtype, std::optional<uint64_t> elements = {}) const {
    const auto tensor = std::ranges::find(layout_.tensors, name, &formats::Tensor::name);
    if (tensor == layout_.tensors.end() || tensor->dtype != dtype ||
        (elements && tensor->elements() != *elements)) {
      fail(EINVAL, "{} has no tensor '{}' that fits this run", file_->path(), name);
    }
    Bytes bytes(tensor->elements() * size_of(dtype));
    formats::read_elements(*file_, *tensor, 0, bytes);
    return bytes;
  }

  Vector vector(std::string_view name, uint32_t size) const {
    const Bytes bytes = values(name, DType::f32, size);
    Vector loaded(size);
    std::memcpy(loaded.data(), bytes.data(), bytes.size());
    return loaded;
  }

 private:
  std::unique_ptr<File> file_;
  formats::Layout layout_;
};

}  // namespace

void save_model(const std::string& folder, const State& state) {
  save_tensors(folder, kModelFile, {flat_tensor("weight", state.weights)});
}

void save_optimizer(const std::string& folder, const Settings& settings, const State& state) {
  save_tensors(folder, kOptimizerFile,
               {{"step", DType::i64, view_of(&state.step, 1)},
                flat_tensor("memory", state.memory),
                flat_tensor("average", state.average),
                {"settings", DType::u8, bytes_of(as_flags(settings))}});
}

State load_checkpoint(const std::string& folder, const Settings& settings) {
  const SavedTensors model(folder, kModelFile);
  const SavedTensors optimizer(folder, kOptimizerFile);
  const Bytes flags = optimizer.values("settings", DType::u8);
  if (text_of(flags) != as_flags(settings)) {
    fail(EINVAL, "{} was saved under other settings; resume it with {}", folder,
         printable(text_of(flags)));
  }
  return {.step = load<int64_t>(optimizer.values("step", DType::i64, 1).data()),
          .weights = model.vector("weight", settings.features),
          .memory = optimizer.vector("memory", settings.features),
          .average = optimizer.vector("average", settings.features)};
}

}  // namespace ckptfs::trainer
