#include "store/contents/overlay.h"

#include "base/error.h"
#include "store/blocks/manifest.h"

namespace ckptfs {

Bytes Overlay::serialize() const {
  WireWriter writer;
  writer.number(size);
  writer.number(inherited);
  write_ranges(writer, written.all());
  return writer.take();
}

Overlay Overlay::parse(ByteView bytes) {
  WireReader reader(bytes);
  return read(reader);
}

Overlay Overlay::read(WireReader& reader) {
  Overlay overlay{.size = reader.number(), .inherited = reader.number()};
  if (overlay.inherited > overlay.size) fail_damaged("a staged file inherits more than its size");
  for (const Range& range : read_ranges(reader, overlay.size)) overlay.written.add(range);
  return overlay;
}

}  // namespace ckptfs
