#include "formats/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "formats/pickle/load.h"
#include "formats/pickle/tensors.h"

namespace ckptfs::formats {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

std::string_view without_leading_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

// The header is a Python dict. Returns it from the value of `key` on.
std::string_view header_value(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.rfind(fmt::format("'{}'", key)));
  if (colon == std::string_view::npos) fail_damaged("its array header lacks '{}'", key);
  return without_leading_spaces(header.substr(colon + 1));
}

std::vector<uint64_t> parse_npy_shape(std::string_view text) {
  const size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos)
    fail_damaged("its array header has no shape");
  std::vector<uint64_t> shape;
  for (std::string_view part : split(text.substr(1, close - 1), ',')) {
    part = without_leading_spaces(part);
    if (part.empty()) continue;
    if (std::from_chars(part.begin(), part.end(), shape.emplace_back()).ec != std::errc()) {
      fail_damaged("its array header has a shape that makes no sense");
    }
  }
  return shape;
}

std::optional<ElementType> parse_npy_type(std::string_view text) {
  if (text.size() < 3 || text[0] != '\'') return std::nullopt;
  auto type = element_type_of_code(text.substr(2, text.find('\'', 2) - 2));
  if (type && text[1] == '>') return big_endian(*type);
  return type;
}

// The size of one record, from the type codes in a list of fields, or nothing if that takes more.
std::optional<ElementType> parse_record_type(std::string_view text) {
  text = text.substr(0, text.find("'fortran_order'"));
  uint64_t width = 0;
  for (size_t at = text.find(", "); at != std::string_view::npos; at = text.find(", ", at + 1)) {
    const std::string_view rest = text.substr(at + 2);
    const bool has_own_shape = rest.size() > 1 && rest[0] == '(' && rest[1] != '\'';
    if (has_own_shape) return std::nullopt;
    if (!rest.starts_with('\'')) continue;
    const auto field = parse_npy_type(rest);
    if (!field) return std::nullopt;
    width += field->width;
  }
  if (width == 0) return std::nullopt;
  return ElementType{DType::bytes, width, "record"};
}

class NpyPart {
 public:
  NpyPart(const ByteSource& file, uint64_t begin, uint64_t end)
      : file_(file), offset_(begin), end_(end) {}

  uint64_t offset() const { return offset_; }

  void require(uint64_t size) const {
    if (size <= end_ - offset_) return;
    if (end_ == file_.size()) fail(ENODATA, "the file ends inside its array");
    fail_damaged("an array in it is longer than its zip entry");
  }

  Bytes take_header() {
    const Bytes start = take(kNpyMagic.size() + 2);
    if (!is_npy(start)) fail_damaged("a .npy entry in it holds no array");
    Bytes length = take(start[kNpyMagic.size()] == 1 ? 2 : 4);
    length.resize(sizeof(uint32_t));
    const auto size = load<uint32_t>(length.data());
    require(size);
    if (size > kMaxNpyHeader)
      fail(EFBIG, "its array header is over the limit of {}", format_size(kMaxNpyHeader));
    return take(size);
  }

 private:
  Bytes take(uint64_t size) {
    require(size);
    Bytes bytes(size);
    file_.read(offset_, bytes);
    offset_ += size;
    return bytes;
  }

  const ByteSource& file_;
  uint64_t offset_;
  uint64_t end_;
};

char npy_kind(DType type) {
  if (is_float(type)) return 'f';
  if (type >= DType::i64 && type <= DType::i8) return 'i';
  return type == DType::boolean ? 'b' : 'u';
}

}  // namespace

NpyArray parse_npy_header(std::string_view header) {
  const auto type = parse_npy_type(header_value(header, "descr"));
  if (!type) fail_damaged("an array in it is of a type that is not known");
  return {*type, parse_npy_shape(header_value(header, "shape"))};
}

bool is_npy(ByteView head) {
  return text_of(head).starts_with(kNpyMagic);
}

void read_npy(const ByteSource& file, Findings& findings) {
  Budget budget;
  read_npy_part(file, 0, file.size(), "array", budget, findings);
}

void read_npy_part(const ByteSource& file, uint64_t begin, uint64_t end, const std::string& name,
                   Budget& budget, Findings& findings) {
  NpyPart part(file, begin, end);
  const Bytes header = part.take_header();
  budget.spend_on_text(header.size());
  const std::string_view descr = header_value(text_of(header), "descr");
  if (descr.starts_with("'|O")) {
    const pickle::Document objects = pickle::load(file, part.offset(), end, budget);
    pickle::find_tensors(objects, {.prefix = name}, budget, findings);
    return;
  }
  const auto type = descr.starts_with('[') ? parse_record_type(descr) : parse_npy_type(descr);
  if (!type)
    return findings.note_problem(
        fmt::format("{} is of a type that is not known", quoted_name(name)));
  Tensor tensor{.name = name,
                .shape = parse_npy_shape(header_value(text_of(header), "shape")),
                .offset = part.offset()};
  if (header_value(text_of(header), "fortran_order").starts_with("True"))
    tensor.strides = column_major_strides(tensor.shape);
  set_element_type(tensor, *type);
  part.require(tensor.span());
  if (type->coded_as == DType::bytes && tensor.span() >= pickle::kLargeData) {
    findings.note_problem(fmt::format("{} is of type {}, which is kept as bytes", quoted_name(name),
                                      quoted_name(type->foreign)));
  }
  findings.add(region_viewed_by(tensor, *type, tensor.offset, tensor.span()));
  findings.add(std::move(tensor));
}

DType npy_type_for(DType type) {
  const bool lacking = type == DType::bf16 || type == DType::f8_e4m3 || type == DType::f8_e5m2;
  return lacking ? DType::f32 : type;
}

Bytes npy_header(DType type, std::span<const uint64_t> shape) {
  constexpr std::string_view kMagicAndVersion{"\x93NUMPY\x01\x00", 8};
  constexpr size_t kPrefixSize = kMagicAndVersion.size() + sizeof(uint16_t);
  constexpr size_t kAlignment = 64;
  if (npy_type_for(type) != type) fail(EINVAL, "NumPy has no type for {}", name_of(type));

  const std::string text =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(type) == 1 ? '|' : '<', npy_kind(type), size_of(type),
                  fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  Bytes header(divide_up(kPrefixSize + text.size() + 1, kAlignment) * kAlignment, ' ');
  std::memcpy(header.data(), kMagicAndVersion.data(), kMagicAndVersion.size());
  store<uint16_t>(&header[kMagicAndVersion.size()], header.size() - kPrefixSize);
  std::memcpy(&header[kPrefixSize], text.data(), text.size());
  header.back() = '\n';
  return header;
}

}  // namespace ckptfs::formats
