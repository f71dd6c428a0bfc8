#pragma once

#include "formats/field_reader.h"

namespace ckptfs::formats {

// The start of a msgpack value.
struct MsgpackToken {
  enum class Kind : uint8_t { natural, negative, other_scalar, text, binary, extension, list, map };
  Kind kind = Kind::other_scalar;
  // An integer's value, in two's complement; the entries of a list or map; otherwise the number of
  // bytes that follow, unread.
  uint64_t number = 0;
  uint8_t extension_type = 0;
};

MsgpackToken read_msgpack_token(FieldReader& fields);

}  // namespace ckptfs::formats
