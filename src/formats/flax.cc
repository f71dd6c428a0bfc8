#include "formats/flax.h"

#include <algorithm>

#include "base/error.h"
#include "formats/element_type.h"
#include "formats/field_reader.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

// The start of a msgpack value.
struct MsgpackToken {
  enum class Kind : uint8_t { natural, negative, other_scalar, text, binary, extension, list, map };
  Kind kind = Kind::other_scalar;
  // An integer's value, in two's complement; the entries of a list or map; otherwise the number of
  // bytes that follow, unread.
  uint64_t number = 0;
  uint8_t extension_type = 0;
};

MsgpackToken signed_token(uint64_t bits, size_t size) {
  const size_t unused = 64 - 8 * size;
  const int64_t value = static_cast<int64_t>(bits << unused) >> unused;
  return {value < 0 ? MsgpackToken::Kind::negative : MsgpackToken::Kind::natural,
          static_cast<uint64_t>(value)};
}

MsgpackToken extension_token(FieldReader& fields, uint64_t size) {
  return {MsgpackToken::Kind::extension, size, static_cast<uint8_t>(fields.big_endian(1))};
}

MsgpackToken read_msgpack_token(FieldReader& fields) {
  using enum MsgpackToken::Kind;
  const uint64_t tag = fields.big_endian(1);
  // Within a family of tags, each doubles the width of the field that follows.
  const auto width = [tag](uint64_t one_byte_tag) { return size_t{1} << (tag - one_byte_tag); };
  if (tag <= 0x7f) return {natural, tag};
  if (tag <= 0x8f) return {map, tag & 0x0f};
  if (tag <= 0x9f) return {list, tag & 0x0f};
  if (tag <= 0xbf) return {text, tag & 0x1f};
  if (tag == 0xc1) fail_damaged("byte {} starts no msgpack value", fields.offset() - 1);
  if (tag <= 0xc3) return {other_scalar, 0};
  if (tag <= 0xc6) return {binary, fields.big_endian(width(0xc4))};
  if (tag <= 0xc9) return extension_token(fields, fields.big_endian(width(0xc7)));
  if (tag <= 0xcb) return {other_scalar, 4 * width(0xca)};
  if (tag <= 0xcf) return {natural, fields.big_endian(width(0xcc))};
  if (tag <= 0xd3) return signed_token(fields.big_endian(width(0xd0)), width(0xd0));
  if (tag <= 0xd8) return extension_token(fields, width(0xd4));
  if (tag <= 0xdb) return {text, fields.big_endian(width(0xd9))};
  if (tag <= 0xdd) return {list, fields.big_endian(2 * width(0xdc))};
  if (tag <= 0xdf) return {map, fields.big_endian(2 * width(0xde))};
  return signed_token(tag, 1);
}

// The file gives no width for a type that is not known, such as int4, but its size shows it.
ElementType flax_type(std::string name, uint64_t elements, uint64_t size) {
  if (auto known = element_type_named(name)) return *std::move(known);
  return {DType::bytes, elements == 0 ? 1 : size / elements, std::move(name)};
}

class FlaxWalker {
 public:
  FlaxWalker(const ByteSource& file, Findings& findings) : fields_(file), findings_(findings) {}

  void walk_file() { walk_map(expect(Kind::map)); }

  uint64_t offset() const { return fields_.offset(); }
  bool saw_array() const { return saw_array_; }
  bool ran_out_after_readable_keys() const {
    constexpr size_t kEnoughLetters = 12;
    return fields_.ran_out() && key_letters_ >= kEnoughLetters && !saw_unreadable_key_;
  }

 private:
  using Kind = MsgpackToken::Kind;
  static constexpr uint8_t kArrayExtension = 1;
  static constexpr uint8_t kScalarExtension = 3;

  MsgpackToken next() {
    if (++values_ > kMaxFlaxValues) fail(EFBIG, "it has over {} values", kMaxFlaxValues);
    return read_msgpack_token(fields_);
  }

  uint64_t expect(Kind kind) {
    const MsgpackToken token = next();
    if (token.kind != kind) reject();
    return token.number;
  }

  [[noreturn]] void reject() const {
    fail_damaged("the value before byte {} is not what Flax writes", fields_.offset());
  }

  void walk_map(uint64_t entries) {
    for (uint64_t i = 0; i < entries; ++i) walk_child(read_key());
  }

  Key read_key() {
    const MsgpackToken token = next();
    if (token.kind == Kind::natural || token.kind == Kind::negative) {
      return {Key::Kind::integer, std::to_string(static_cast<int64_t>(token.number))};
    }
    if (token.kind != Kind::text) reject();
    std::string text = fields_.name(token.number);
    key_letters_ += text.size();
    saw_unreadable_key_ |= std::ranges::any_of(text, [](uint8_t c) { return c < ' ' || c > '~'; });
    return {Key::Kind::text, std::move(text)};
  }

  void walk_child(Key key) {
    if (path_.size() == kMaxFlaxDepth) fail(EFBIG, "it nests over {} deep", kMaxFlaxDepth);
    path_.push_back(std::move(key));
    const MsgpackToken token = next();
    if (token.kind == Kind::map) {
      walk_map(token.number);
    } else if (token.kind == Kind::list) {
      for (uint64_t i = 0; i < token.number; ++i) {
        walk_child({Key::Kind::position, std::to_string(i)});
      }
    } else if (token.extension_type == kArrayExtension ||
               token.extension_type == kScalarExtension) {
      read_array(fields_.offset() + token.number);
    } else if (token.kind != Kind::natural && token.kind != Kind::negative) {
      fields_.skip(token.number);
    }
    path_.pop_back();
  }

  // An array is the list (shape, type name, bytes), which must stop at `end`.
  void read_array(uint64_t end) {
    if (expect(Kind::list) != 3) reject();
    Tensor tensor;
    tensor.shape = read_shape();
    std::string type = fields_.name(expect(Kind::text));
    const uint64_t size = expect(Kind::binary);
    tensor.offset = fields_.offset();
    if (tensor.offset + size != end) reject();
    set_element_type(tensor, flax_type(std::move(type), tensor.elements(), size));
    if (tensor.span() != size) reject();
    saw_array_ = true;
    fields_.skip(size);
    for (const Key& key : path_) tensor.name += (&key == path_.data() ? "" : ".") + key.text;
    if (path_.size() > 1 || path_[0].kind != Key::Kind::text) tensor.path = path_;
    findings_.add(std::move(tensor));
  }

  // Gives up on a shape that Findings would only pass over, since naming many such costs time.
  std::vector<uint64_t> read_shape() {
    const uint64_t rank = expect(Kind::list);
    if (rank > kMaxRank) reject();
    std::vector<uint64_t> shape(rank);
    uint64_t product = 1;
    for (uint64_t& extent : shape) {
      extent = expect(Kind::natural);
      product = saturating_multiply(product, std::max<uint64_t>(extent, 1));
    }
    if (product > kMaxElements) reject();
    return shape;
  }

  FieldReader fields_;
  Findings& findings_;
  std::vector<Key> path_;
  uint64_t values_ = 0;
  uint64_t key_letters_ = 0;
  bool saw_unreadable_key_ = false;
  bool saw_array_ = false;
};

}  // namespace

bool is_flax(ByteView head) {
  const MemorySource source(head);
  Findings unused(head.size());
  FlaxWalker walker(source, unused);
  try {
    walker.walk_file();
  } catch (const Error&) {
    if (walker.ran_out_after_readable_keys()) return true;
  }
  return walker.saw_array();
}

void read_flax(const ByteSource& file, Findings& findings) {
  FlaxWalker walker(file, findings);
  walker.walk_file();
  if (!walker.saw_array()) findings.note_problem("it is msgpack, but holds no Flax array");
  if (walker.offset() != file.size()) findings.note_problem("other bytes follow its msgpack map");
}

}  // namespace ckptfs::formats
