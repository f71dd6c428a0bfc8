#pragma once

#include "formats/npy.h"
#include "formats/zip.h"

struct z_stream_s;

namespace ckptfs::formats {

// Reads one array of a .npz file from start to end, compressed or not, in constant memory. Throws
// a damage error for nonsense. Borrows `file`. Not thread-safe.
class NpzStream {
 public:
  NpzStream(const ByteSource& file, const ZipArchive& archive, const ZipEntry& entry);

  const NpyArray& array() const { return array_; }
  uint64_t elements() const;

  // Fills `out` with the next bytes of the values. Reading the last of them checks the CRC.
  void read(MutableBytes out);

 private:
  struct EndInflate {
    void operator()(z_stream_s* stream) const;
  };

  void take(MutableBytes out);
  void take_stored(MutableBytes out);
  void inflate_into(MutableBytes out);

  const ByteSource& file_;
  std::string name_;  // fit for messages
  uint64_t next_;
  uint64_t end_;
  std::unique_ptr<z_stream_s, EndInflate> inflater_;  // null for a stored entry
  Bytes input_;
  uint32_t crc_ = 0;
  uint32_t expected_crc_ = 0;
  NpyArray array_;
  uint64_t bytes_left_ = 0;
};

}  // namespace ckptfs::formats
