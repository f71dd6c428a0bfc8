#include "formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <istream>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/layout.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

// A tensor's type and shape in the words of a safetensors header.
struct SafetensorsType {
  std::string dtype;
  std::vector<uint64_t> shape;
};

// In the order of DType.
constexpr std::array<std::string_view, kDTypeCount> kSafetensorsNames{
    "U8",  "F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "I64",
    "I32", "I16", "I8",  "U64", "U32",  "U16",     "U8",      "BOOL"};

// The width of a type that safetensors has and ckptfs lacks, or 0.
uint64_t foreign_bits(std::string_view name) {
  if (name == "C64") return 64;
  if (name.starts_with("F8_")) return 8;
  if (name.starts_with("F6_")) return 6;
  return name == "F4" ? 4 : 0;
}

std::vector<uint64_t> shape_in_bytes(SafetensorsType type, uint64_t size) {
  if (type.shape.empty()) return {size};
  const uint64_t rows = elements_in(std::span(type.shape).first(type.shape.size() - 1));
  if (rows == 0) {
    type.shape.back() = saturating_multiply(type.shape.back(), foreign_bits(type.dtype)) / 8;
  } else if (size % rows == 0) {
    type.shape.back() = size / rows;
  } else {
    return {size};
  }
  return std::move(type.shape);
}

// Sets the type and shape of a tensor whose values take `size` bytes.
void set_safetensors_type(Tensor& tensor, SafetensorsType type, uint64_t size) {
  const auto known = std::find(kSafetensorsNames.begin() + 1, kSafetensorsNames.end(), type.dtype);
  if (known != kSafetensorsNames.end()) {
    tensor.dtype = dtype_from_number(known - kSafetensorsNames.begin());
    tensor.shape = std::move(type.shape);
  } else {
    tensor.dtype = DType::bytes;
    tensor.foreign_type = type.dtype;
    tensor.shape = shape_in_bytes(std::move(type), size);
  }
}

// The reverse. A foreign type that cannot be restored is given as U8.
SafetensorsType safetensors_type_of(const Tensor& tensor) {
  SafetensorsType type{std::string(kSafetensorsNames[static_cast<size_t>(tensor.dtype)]),
                       tensor.shape};
  const uint64_t bits = foreign_bits(tensor.foreign_type);
  if (bits != 0 && !type.shape.empty() && type.shape.back() * 8 % bits == 0) {
    type.dtype = tensor.foreign_type;
    type.shape.back() = type.shape.back() * 8 / bits;
  }
  return type;
}

constexpr uint64_t kLengthFieldSize = sizeof(uint64_t);

// Feeds the header to the parser piece by piece.
class HeaderStream final : public std::streambuf {
 public:
  HeaderStream(const ByteSource& file, uint64_t end) : file_(file), end_(end) {}

  // The parser holds on to all that it has read since the last string or number began.
  void mark_token() { held_bytes_ = 0; }

 private:
  int_type underflow() override {
    if (next_ == end_) return traits_type::eof();
    if (held_bytes_ > kMaxSafetensorsString) {
      fail(EFBIG, "a value in its header is over the limit of {}",
           format_size(kMaxSafetensorsString));
    }
    piece_.resize(std::min(64 * kKiB, end_ - next_));
    file_.read(next_, piece_);
    next_ += piece_.size();
    // On an error, the parser spells out each line break or tab that it holds in eight bytes.
    for (const uint8_t byte : piece_) held_bytes_ += byte < ' ' ? 8 : 1;
    char* begin = reinterpret_cast<char*>(piece_.data());
    setg(begin, begin, begin + piece_.size());
    return traits_type::to_int_type(*begin);
  }

  const ByteSource& file_;
  uint64_t end_;
  uint64_t next_ = kLengthFieldSize;
  uint64_t held_bytes_ = 0;
  Bytes piece_;
};

// Turns parser events into tensors. Depth 1 holds names, 2 their fields, and 3 lists of numbers.
class HeaderEvents final : public nlohmann::json::json_sax_t {
 public:
  HeaderEvents(HeaderStream& stream, uint64_t data_offset, Findings& findings,
               SafetensorsMetadata* metadata)
      : stream_(stream), data_offset_(data_offset), findings_(findings), metadata_(metadata) {}

  bool key(std::string& text) override {
    stream_.mark_token();
    if (depth_ == 1) entry_ = {.name = text};
    if (depth_ == 2) field_ = field_named(text);
    if (keeps_value()) metadata_key_ = text;
    return true;
  }

  bool string(std::string& text) override {
    stream_.mark_token();
    if (keeps_value()) (*metadata_)[metadata_key_] = text;
    if (depth_ != 2 || field_ != Field::dtype) return other_value();
    entry_.type.dtype = text;
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    stream_.mark_token();
    if (depth_ != 3 || !in_number_list()) return other_value();
    auto& list = field_ == Field::shape ? entry_.type.shape : entry_.offsets;
    if (list.size() <= kMaxRank) list.push_back(value);
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (depth_ > 1) other_value();
    return descend();
  }

  bool start_array(size_t /*size*/) override {
    if (depth_ != 2 || !in_number_list()) other_value();
    if (depth_ == 2 && field_ == Field::shape) entry_.has_shape = true;
    return descend();
  }

  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }
  bool null() override { return other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return other_value();
  }
  bool binary(binary_t& /*value*/) override { return other_value(); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fail_damaged("its header is not valid JSON at byte {}", kLengthFieldSize + position - 1);
  }

 private:
  enum class Field { other, dtype, shape, offsets };

  struct Entry {
    std::string name;
    SafetensorsType type;
    std::vector<uint64_t> offsets;
    bool has_shape = false;
    bool malformed = false;
  };

  static Field field_named(std::string_view name) {
    if (name == "dtype") return Field::dtype;
    if (name == "shape") return Field::shape;
    return name == "data_offsets" ? Field::offsets : Field::other;
  }

  bool in_number_list() const { return field_ == Field::shape || field_ == Field::offsets; }
  bool in_metadata() const { return entry_.name == kSafetensorsMetadataKey; }
  bool keeps_value() const { return metadata_ != nullptr && depth_ == 2 && in_metadata(); }

  bool other_value() {
    if (depth_ == 1 && !in_metadata()) note_malformed();
    if (depth_ == 1 || field_ != Field::other) entry_.malformed = true;
    return true;
  }

  bool descend() {
    if (++depth_ > kMaxSafetensorsDepth) {
      fail(EFBIG, "its header nests deeper than the limit of {}", kMaxSafetensorsDepth);
    }
    return true;
  }

  bool ascend() {
    if (--depth_ == 1 && !in_metadata()) add_entry();
    return true;
  }

  void add_entry() {
    if (entry_.malformed || !entry_.has_shape || entry_.type.dtype.empty() ||
        entry_.offsets.size() != 2 || entry_.offsets[0] > entry_.offsets[1]) {
      note_malformed();
      return;
    }
    const uint64_t size = entry_.offsets[1] - entry_.offsets[0];
    Tensor tensor{.name = entry_.name, .offset = saturating_add(data_offset_, entry_.offsets[0])};
    set_safetensors_type(tensor, std::move(entry_.type), size);
    if (tensor.span() == size) {
      findings_.add(std::move(tensor));
    } else {
      findings_.note_problem(fmt::format("the shape of {} does not match its {} bytes",
                                         quoted_name(entry_.name), size));
    }
  }

  void note_malformed() {
    findings_.note_problem(
        fmt::format("{} lacks a valid dtype, shape or data_offsets", quoted_name(entry_.name)));
  }

  HeaderStream& stream_;
  uint64_t data_offset_;
  Findings& findings_;
  SafetensorsMetadata* metadata_;  // null if it is not wanted
  std::string metadata_key_;
  size_t depth_ = 0;
  Field field_ = Field::other;
  Entry entry_;
};

void parse_safetensors_header(const ByteSource& file, Findings& findings,
                              SafetensorsMetadata* metadata) {
  std::array<uint8_t, kLengthFieldSize> field{};
  file.read(0, field);
  const auto length = load<uint64_t>(field.data());
  if (length > file.size() - kLengthFieldSize) {
    findings.note_truncated("the file ends inside its header");
    return;
  }
  if (length > kMaxSafetensorsHeader) {
    fail(EFBIG, "its header of {} bytes is over the limit of {}", length, kMaxSafetensorsHeader);
  }
  HeaderStream stream(file, kLengthFieldSize + length);
  HeaderEvents events(stream, kLengthFieldSize + length, findings, metadata);
  std::istream input(&stream);
  nlohmann::json::sax_parse(input, &events);
}

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void append_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

std::string metadata_entry(const std::map<std::string, std::string>& metadata) {
  std::string pairs;
  for (const auto& [key, value] : metadata)
    append_item(pairs, json_string(key) + ':' + json_string(value));
  return fmt::format(R"("{}":{{{}}})", kSafetensorsMetadataKey, pairs);
}

std::string tensor_fields(const Tensor& tensor, uint64_t begin, uint64_t end) {
  const SafetensorsType type = safetensors_type_of(tensor);
  std::string shape;
  for (const uint64_t extent : type.shape) append_item(shape, std::to_string(extent));
  return fmt::format(R"({{"dtype":{},"shape":[{}],"data_offsets":[{},{}]}})",
                     json_string(type.dtype), shape, begin, end);
}

}  // namespace

bool is_safetensors(ByteView head) {
  // There is no magic number: a plausible length and the start of a JSON object must do.
  if (head.size() <= kLengthFieldSize) return false;
  const auto length = load<uint64_t>(head.data());
  if (length < 2 || length > UINT32_MAX) return false;
  constexpr std::string_view kSpace = " \t\r\n";
  const std::string_view text = text_of(head.subspan(kLengthFieldSize));
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos || text[first] != '{') return false;
  const size_t second = text.find_first_not_of(kSpace, first + 1);
  return second == std::string_view::npos || text[second] == '"' || text[second] == '}';
}

void read_safetensors(const ByteSource& file, Findings& findings) {
  parse_safetensors_header(file, findings, nullptr);
}

SafetensorsMetadata safetensors_metadata(const ByteSource& file) {
  Findings unused(file.size());
  SafetensorsMetadata metadata;
  parse_safetensors_header(file, unused, &metadata);
  return metadata;
}

Bytes safetensors_header(std::span<const Tensor> tensors,
                         const std::map<std::string, std::string>& metadata) {
  std::string entries = metadata.empty() ? "" : metadata_entry(metadata);
  std::set<std::string> taken{json_string(std::string(kSafetensorsMetadataKey))};
  uint64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    const auto [name, is_new] = taken.insert(json_string(tensor.name));
    if (!is_new)
      fail(EINVAL, "the name {} is taken in this safetensors file", quoted_name(tensor.name));
    const uint64_t end = offset + tensor.elements() * size_of(tensor.dtype);
    append_item(entries, *name + ':' + tensor_fields(tensor, offset, end));
    offset = end;
  }
  const std::string text = '{' + entries + '}';
  const uint64_t padded = divide_up(text.size(), sizeof(uint64_t)) * sizeof(uint64_t);
  Bytes header(kLengthFieldSize + padded, ' ');
  store(header.data(), padded);
  std::memcpy(&header[kLengthFieldSize], text.data(), text.size());
  return header;
}

}  // namespace ckptfs::formats
