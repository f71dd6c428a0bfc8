#include "formats/gguf.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/field_reader.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

constexpr std::array<std::pair<uint64_t, DType>, 8> kGgufPlainTypes{{
    {0, DType::f32},
    {1, DType::f16},
    {24, DType::i8},
    {25, DType::i16},
    {26, DType::i32},
    {27, DType::i64},
    {28, DType::f64},
    {30, DType::bf16},
}};

struct GgufQuantization {
  uint64_t number;
  std::string_view name;
  uint64_t block_elements;
  uint64_t block_bytes;
};

constexpr auto kGgufQuantizations = std::to_array<GgufQuantization>({
    {2, "Q4_0", 32, 18},      {3, "Q4_1", 32, 20},      {6, "Q5_0", 32, 22},
    {7, "Q5_1", 32, 24},      {8, "Q8_0", 32, 34},      {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},   {12, "Q4_K", 256, 144},   {13, "Q5_K", 256, 176},
    {14, "Q6_K", 256, 210},   {15, "Q8_K", 256, 292},   {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},  {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18},   {21, "IQ3_S", 256, 110},  {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136}, {29, "IQ1_M", 256, 56},   {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},   {39, "MXFP4", 32, 17},    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
});

// False for a type that is not known, or rows that are not whole blocks of it.
bool apply_gguf_type(uint64_t number, Tensor& tensor) {
  for (const auto& [plain_number, dtype] : kGgufPlainTypes) {
    if (plain_number != number) continue;
    tensor.dtype = dtype;
    return true;
  }
  for (const GgufQuantization& type : kGgufQuantizations) {
    if (type.number != number || tensor.shape.empty()) continue;
    uint64_t& row = tensor.shape.back();
    if (row % type.block_elements != 0) return false;
    row = saturating_multiply(row / type.block_elements, type.block_bytes);
    tensor.foreign_type = type.name;
    return true;
  }
  return false;
}

class GgufParser {
 public:
  GgufParser(const ByteSource& file, Findings& findings)
      : file_size_(file.size()), fields_(file), findings_(findings) {}

  void parse() {
    fields_.skip(4);
    if (const uint64_t version = u32(); version != 2 && version != 3) {
      fail(ENOTSUP, "only little-endian GGUF of version 2 or 3 is understood");
    }
    const uint64_t tensors = counted(u64());
    for (uint64_t keys = counted(u64()); keys > 0; --keys) read_metadata_entry();

    // Offsets count from the end of the table, so the table is read twice.
    FieldReader table = fields_;
    for (uint64_t i = 0; i < tensors; ++i) read_table_entry(fields_);
    end_ = fields_.offset();
    const uint64_t data_start = padded(end_);
    for (uint64_t i = 0; i < tensors; ++i) add(read_table_entry(table), data_start);
    // A writer may leave out the last padding, but not a part of it.
    if (end_ < file_size_ && file_size_ < padded(end_)) {
      findings_.note_truncated("the file ends within its last padding");
    }
  }

 private:
  struct TableEntry {
    Tensor tensor;
    uint64_t type = 0;
  };
  static constexpr uint64_t kU32 = 4;
  static constexpr uint64_t kString = 8;
  static constexpr uint64_t kArray = 9;

  uint64_t u32() { return fields_.little_endian(4); }
  uint64_t u64() { return fields_.little_endian(8); }
  uint64_t padded(uint64_t offset) const { return divide_up(offset, alignment_) * alignment_; }

  uint64_t counted(uint64_t entries) {
    entries_ = saturating_add(entries_, entries);
    if (entries_ > kMaxGgufEntries) fail(EFBIG, "it has over {} entries", kMaxGgufEntries);
    return entries;
  }

  void read_metadata_entry() {
    const bool is_alignment = fields_.name(u64()) == "general.alignment";
    const uint64_t type = u32();
    if (!is_alignment) return skip_values(type, 1, 0);
    alignment_ = type == kU32 ? u32() : 0;
    if (alignment_ == 0) fail_damaged("its alignment is not a positive uint32");
  }

  void skip_values(uint64_t type, uint64_t count, size_t depth) {
    constexpr std::array<uint8_t, 13> kSizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (type >= kSizes.size()) fail_damaged("its metadata has the unknown type {}", type);
    if (depth > kMaxGgufDepth) fail(EFBIG, "its metadata nests over {} deep", kMaxGgufDepth);
    if (type == kString) {
      for (counted(count); count > 0; --count) fields_.skip(u64());
    } else if (type == kArray) {
      for (counted(count); count > 0; --count) {
        const uint64_t element_type = u32();
        skip_values(element_type, u64(), depth + 1);
      }
    } else {
      fields_.skip(saturating_multiply(count, kSizes[type]));
    }
  }

  static TableEntry read_table_entry(FieldReader& fields) {
    TableEntry entry;
    Tensor& tensor = entry.tensor;
    tensor.name = fields.name(fields.little_endian(8));
    const uint64_t rank = fields.little_endian(4);
    if (rank > kMaxRank) fail_damaged("{} has {} dimensions", quoted_name(tensor.name), rank);
    tensor.shape.resize(rank);
    for (size_t axis = rank; axis-- > 0;) tensor.shape[axis] = fields.little_endian(8);
    entry.type = fields.little_endian(4);
    tensor.offset = fields.little_endian(8);
    return entry;
  }

  void add(TableEntry entry, uint64_t data_start) {
    Tensor& tensor = entry.tensor;
    tensor.offset = saturating_add(tensor.offset, data_start);
    if (apply_gguf_type(entry.type, tensor)) {
      end_ = std::max(end_, saturating_add(tensor.offset, tensor.span()));
      findings_.add(std::move(tensor));
      return;
    }
    end_ = UINT64_MAX;  // no longer known
    if (tensor.offset >= file_size_) findings_.note_truncated("the file ends early");
    findings_.note_problem(fmt::format("the type {} of {} is unknown or does not suit its shape",
                                       entry.type, quoted_name(tensor.name)));
  }

  uint64_t file_size_;
  FieldReader fields_;
  Findings& findings_;
  uint64_t alignment_ = 32;
  uint64_t entries_ = 0;
  uint64_t end_ = 0;  // of all that was found so far
};

}  // namespace

bool is_gguf(ByteView head) {
  // The second byte of the version is zero in either byte order, which tells it from text.
  return text_of(head).starts_with("GGUF") && (head.size() < 6 || head[5] == 0);
}

void read_gguf(const ByteSource& file, Findings& findings) {
  GgufParser(file, findings).parse();
}

}  // namespace ckptfs::formats
