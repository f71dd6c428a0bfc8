#include "formats/npz_stream.h"

#include <zlib.h>

#include <array>

#include "base/error.h"
#include "formats/saturating.h"

namespace ckptfs::formats {

void NpzStream::EndInflate::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  delete stream;
}

NpzStream::NpzStream(const ByteSource& file, const ZipArchive& archive, const ZipEntry& entry)
    : file_(file),
      name_(quoted_name(entry.name)),
      next_(zip_data_offset(file, archive, entry)),
      end_(next_ + entry.stored_size) {
  std::array<uint8_t, 10> fields{};  // of the directory: method, time, date, CRC
  file.read(entry.directory_crc - 6, fields);
  expected_crc_ = load<uint32_t>(&fields[6]);
  if (!entry.is_plain) {
    if (load<uint16_t>(fields.data()) != Z_DEFLATED) {
      fail_damaged("{} is encrypted, or compressed by another method than deflate", name_);
    }
    inflater_.reset(new z_stream{});
    if (inflateInit2(inflater_.get(), -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }

  std::array<uint8_t, 8> start{};  // the magic and the version
  take(start);
  if (!is_npy(start)) fail_damaged("{} holds no array", name_);
  std::array<uint8_t, 4> length{};
  take(MutableBytes(length).first(start[6] == 1 ? 2 : 4));
  if (load<uint32_t>(length.data()) > kMaxNpyHeader) fail_damaged("{} has no sound header", name_);
  Bytes header(load<uint32_t>(length.data()));
  take(header);
  array_ = parse_npy_header(text_of(header));
  bytes_left_ = saturating_multiply(elements(), array_.type.width);
}

uint64_t NpzStream::elements() const {
  return elements_in(array_.shape);
}

void NpzStream::read(MutableBytes out) {
  if (out.size() > bytes_left_) fail_damaged("{} has too few values", name_);
  take(out);
  bytes_left_ -= out.size();
  if (bytes_left_ == 0 && crc_ != expected_crc_) fail_damaged("{} fails its checksum", name_);
}

void NpzStream::take(MutableBytes out) {
  if (out.empty()) return;
  if (inflater_) {
    inflate_into(out);
  } else {
    take_stored(out);
  }
  crc_ = crc32_z(crc_, out.data(), out.size());
}

void NpzStream::take_stored(MutableBytes out) {
  if (out.size() > end_ - next_) fail_damaged("{} ends early", name_);
  file_.read(next_, out);
  next_ += out.size();
}

void NpzStream::inflate_into(MutableBytes out) {
  z_stream& stream = *inflater_;
  while (!out.empty()) {
    if (stream.avail_in == 0 && next_ < end_) {
      input_.resize(std::min(64 * kKiB, end_ - next_));
      take_stored(input_);
      stream.next_in = input_.data();
      stream.avail_in = input_.size();
    }
    const uint64_t room = std::min<uint64_t>(out.size(), kGiB);
    stream.next_out = out.data();
    stream.avail_out = room;
    const int status = inflate(&stream, Z_NO_FLUSH);
    out = out.subspan(room - stream.avail_out);
    if (status != Z_OK && (status != Z_STREAM_END || !out.empty())) {
      fail_damaged("{} cannot be decompressed", name_);
    }
  }
}

}  // namespace ckptfs::formats
