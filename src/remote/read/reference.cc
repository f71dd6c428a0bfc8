#include "remote/read/reference.h"

namespace ckptfs::remote {

Bytes Reference::serialize() const {
  WireWriter out;
  out.text(url);
  out.raw(file.object.bytes);
  out.raw(Digest().bytes);  // where format 1 had a second digest
  for (const uint64_t number : {size, file.offset, file.size}) out.number(number);
  return out.take();
}

Reference Reference::parse(ByteView bytes) {
  WireReader in(bytes);
  Reference reference{in.text(), {Digest::read(in)}};
  Digest::read(in);
  reference.size = in.number();
  if (!in.done()) reference.file = {reference.file.object, in.number(), in.number()};
  return reference;
}

std::optional<Reference> Reference::of(const IndexView& index, ContentId content) {
  const Bytes reference = index.content(content).value_or(ContentInfo()).reference;
  return reference.empty() ? std::nullopt : std::optional(parse(reference));
}

}  // namespace ckptfs::remote
