#include "formats/msgpack.h"

#include "base/error.h"

namespace ckptfs::formats {
namespace {

MsgpackToken signed_token(uint64_t bits, size_t size) {
  const size_t unused = 64 - 8 * size;
  const int64_t value = static_cast<int64_t>(bits << unused) >> unused;
  return {value < 0 ? MsgpackToken::Kind::negative : MsgpackToken::Kind::natural,
          static_cast<uint64_t>(value)};
}

MsgpackToken extension_token(FieldReader& fields, uint64_t size) {
  return {MsgpackToken::Kind::extension, size, static_cast<uint8_t>(fields.big_endian(1))};
}

}  // namespace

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

}  // namespace ckptfs::formats
