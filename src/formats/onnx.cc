#include "formats/onnx.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/budget.h"
#include "formats/element_type.h"
#include "formats/field_reader.h"

namespace ckptfs::formats {
namespace {

// The numbers of fields in onnx.proto.
enum ModelField : uint8_t { kIrVersion = 1, kModelVersion = 5, kGraph = 7, kOpsets = 8 };
enum GraphField : uint8_t { kNode = 1, kGraphName = 2, kInitializer = 5 };
enum TensorField : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kTensorName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kExternalData = 13,
};

// By data_type.
constexpr std::array<std::string_view, 21> kOnnxTypes{"",
                                                      "float32",
                                                      "uint8",
                                                      "int8",
                                                      "uint16",
                                                      "int16",
                                                      "int32",
                                                      "int64",
                                                      "",
                                                      "bool",
                                                      "float16",
                                                      "float64",
                                                      "uint32",
                                                      "uint64",
                                                      "complex64",
                                                      "complex128",
                                                      "bfloat16",
                                                      "float8_e4m3fn",
                                                      "float8_e4m3fnuz",
                                                      "float8_e5m2",
                                                      "float8_e5m2fnuz"};

// Shapes and the like are often saved as lists of integers, and are too small to matter.
constexpr uint64_t kLeastElementsMissed = 1024;

struct Field {
  uint64_t number = 0;
  uint64_t value = 0;  // or the size of its bytes, which come next
  bool has_bytes = false;
};

class ProtoReader {
 public:
  explicit ProtoReader(const ByteSource& file) : in_(file) {}

  FieldReader& in() { return in_; }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = in_.little_endian(1);
      value |= (byte & 127) << shift;
      if (byte < 128) return value;
    }
    fail_damaged("one of its numbers is too long");
  }

  Field field() {
    enum Wire : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
    budget_.spend(1);
    const uint64_t key = varint();
    const uint64_t wire = key & 7;
    if (wire == kVarint || wire == kBytes) return {key >> 3, varint(), wire == kBytes};
    if (wire != kFixed64 && wire != kFixed32) fail_damaged("one of its fields makes no sense");
    return {key >> 3, in_.little_endian(wire == kFixed64 ? 8 : 4)};
  }

  // Visits the fields in the next `size` bytes, and skips what `visit` leaves of each.
  template <typename Visit>
  void for_each_field(uint64_t size, const Visit& visit) {
    const uint64_t end = saturating_add(in_.offset(), size);
    while (in_.offset() < end) {
      const Field next = field();
      const uint64_t after = saturating_add(in_.offset(), next.has_bytes ? next.value : 0);
      visit(next);
      if (in_.offset() > after) fail_damaged("one of its fields runs past its end");
      in_.skip(after - in_.offset());
    }
  }

 private:
  FieldReader in_;
  Budget budget_;
};

void read_dims(ProtoReader& proto, const Field& field, std::vector<uint64_t>& shape) {
  const uint64_t end = saturating_add(proto.in().offset(), field.has_bytes ? field.value : 0);
  if (!field.has_bytes) shape.push_back(field.value);
  while (proto.in().offset() < end && shape.size() <= kMaxRank) shape.push_back(proto.varint());
  if (shape.size() > kMaxRank) fail(EFBIG, "a tensor has over {} dimensions", kMaxRank);
}

void read_initializer(ProtoReader& proto, uint64_t size, Findings& findings) {
  Tensor tensor;
  uint64_t data_type = 0;
  std::optional<uint64_t> data_size;
  bool is_external = false;
  proto.for_each_field(size, [&](const Field& field) {
    if (field.number == kDims) read_dims(proto, field, tensor.shape);
    if (field.number == kDataType) data_type = field.value;
    if (!field.has_bytes) return;
    if (field.number == kTensorName) tensor.name = proto.in().name(field.value);
    is_external |= field.number == kExternalData;
    if (field.number == kRawData || field.number == kFloatData || field.number == kDoubleData) {
      tensor.offset = proto.in().offset();
      data_size = field.value;
    }
  });
  const auto note = [&](std::string_view what) {
    findings.note_problem(fmt::format("{} {}", quoted_name(tensor.name), what));
  };
  if (is_external) return note("is in a file of external data");
  const std::string_view type_name = data_type < kOnnxTypes.size() ? kOnnxTypes[data_type] : "";
  if (!data_size && tensor.elements() != 0) {
    if (tensor.elements() >= kLeastElementsMissed || type_name.find("float") != type_name.npos) {
      note("is a list of numbers, not raw data");
    }
    return;
  }
  auto type = element_type_named(type_name);
  if (!type) {
    type = {DType::bytes, 1, fmt::format("ONNX type {}", data_type)};
    tensor.shape = {data_size.value_or(0)};
  }
  set_element_type(tensor, *type);
  if (tensor.span() != data_size.value_or(0)) return note("has data that do not suit its shape");
  findings.add(std::move(tensor));
}

}  // namespace

bool is_onnx(ByteView head) try {
  constexpr uint64_t kOldestIr = 3;  // the first that must name its operator sets
  constexpr uint64_t kNewestIr = 64;
  const MemorySource source(head);
  ProtoReader proto(source);
  Field field = proto.field();
  if (field.number != kIrVersion || field.has_bytes || field.value < kOldestIr ||
      field.value > kNewestIr) {
    return false;
  }
  while (field.number != kGraph) {
    if (field.has_bytes) proto.in().skip(field.value);
    const uint64_t previous = field.number;
    field = proto.field();
    const bool is_sound = field.has_bytes == (field.number != kModelVersion);
    if (field.number <= previous || field.number > kGraph || !is_sound) return false;
  }
  const Field first = proto.field();
  return first.has_bytes && first.value < field.value &&
         (first.number == kNode || first.number == kGraphName || first.number == kInitializer);
} catch (const Error&) {
  return false;
}

void read_onnx(const ByteSource& file, Findings& findings) {
  ProtoReader proto(file);
  bool has_opsets = false;
  proto.for_each_field(file.size(), [&](const Field& part) {
    has_opsets |= part.number == kOpsets;
    if (part.number != kGraph || !part.has_bytes) return;
    proto.for_each_field(part.value, [&](const Field& field) {
      if (field.number == kInitializer && field.has_bytes) {
        read_initializer(proto, field.value, findings);
      }
    });
  });
  if (!has_opsets) findings.note_truncated("the file ends before it names its operator sets");
}

}  // namespace ckptfs::formats
