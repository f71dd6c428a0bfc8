#include "codec/proposal.h"

#include "base/error.h"

namespace ckptfs::codec {

size_t read_at_most(WireReader& in, uint64_t most, std::string_view what) {
  const uint64_t number = in.number();
  if (number > most) fail_damaged("a block's {} is {}, above the limit of {}", what, number, most);
  return number;
}

}  // namespace ckptfs::codec
