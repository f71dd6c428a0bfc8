#include "formats/hdf5/file.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::formats::hdf5 {
namespace {

constexpr uint64_t kStepsPerRead = 16;
constexpr size_t kMaxMessages = 100'000;
constexpr size_t kChecksumBytes = 4;

size_t checked_width(uint64_t width) {
  if (width != 2 && width != 4 && width != 8) fail_damaged("its superblock makes no sense");
  return width;
}

// The two versions of an object's header differ in how they frame its messages.
struct Framing {
  bool is_new = false;
  size_t padding = 3;  // after a message's type, size and flags

  size_t type_bytes() const { return is_new ? 1 : 2; }
  size_t header_bytes() const { return type_bytes() + 3 + padding; }
};

}  // namespace

ByteView Fields::take(uint64_t size) {
  if (size > left()) fail_damaged("one of its HDF5 structures is too short");
  at_ += size;
  return ByteView(bytes_).subspan(at_ - size, size);
}

Fields Fields::part(uint64_t size) {
  const ByteView bytes = take(size);
  return {Bytes(bytes.begin(), bytes.end()), widths_};
}

uint64_t Fields::number(size_t size) {
  uint64_t value = 0;
  size_t shift = 0;
  for (const uint8_t byte : take(std::min(size, sizeof value))) {
    value |= uint64_t{byte} << shift;
    shift += 8;
  }
  return value;
}

uint64_t Fields::address() {
  const uint64_t value = number(widths_.address);
  return value == UINT64_MAX >> (64 - 8 * widths_.address) ? kNoAddress : value;
}

void Fields::expect(std::string_view signature) {
  if (text_of(take(signature.size())) != signature) {
    fail_damaged("an HDF5 structure of the kind {} is not where it should be", signature);
  }
}

File::File(const ByteSource& source, uint64_t begin, uint64_t end, Budget& budget)
    : source_(source), begin_(begin), size_(end - begin), budget_(budget) {
  Fields start = read(8, 8);
  const uint64_t version = start.number(1);
  if (version > 3) fail(ENOTSUP, "its HDF5 superblock is of the unknown version {}", version);
  const bool is_old = version < 2;
  if (is_old) start.take(4);
  widths_.address = checked_width(start.number(1));
  widths_.length = checked_width(start.number(1));
  // Older versions may keep this flag after a close.
  const bool is_being_written = version == 3 && (start.number(1) & 1) != 0;

  Fields addresses = read(is_old ? 24 + 4 * version : 12, (is_old ? 6 : 4) * widths_.address);
  addresses.take(2 * widths_.address);
  was_closed_ = addresses.address() == size_ && !is_being_written;
  if (is_old) addresses.take(2 * widths_.address);
  root_ = addresses.address();
}

uint64_t File::offset_of(uint64_t address, uint64_t size) const {
  if (saturating_add(address, size) > size_) fail(ENODATA, "the file ends early");
  return begin_ + address;
}

Fields File::read(uint64_t address, uint64_t size) {
  const uint64_t offset = offset_of(address, size);
  if (size > kMaxStructure) {
    fail(EFBIG, "one of its HDF5 structures is over the limit of {}", format_size(kMaxStructure));
  }
  budget_.spend(kStepsPerRead);
  budget_.spend_on_text(size);
  Bytes bytes(size);
  if (size > 0) source_.read(offset, bytes);
  return {std::move(bytes), widths_};
}

Fields File::read_up_to(uint64_t address, uint64_t size) {
  return read(address, address < size_ ? std::min(size, size_ - address) : size);
}

std::vector<Message> File::messages_of(uint64_t object) {
  constexpr size_t kLongestPrefix = 34;
  Fields prefix = read_up_to(object, kLongestPrefix);
  const size_t available = prefix.left();
  Framing framing;
  uint64_t size = 0;
  if (prefix.number(1) == 1) {
    prefix.take(7);
    size = prefix.number(4);
    prefix.take(4);
  } else {
    prefix.expect("HDR");
    const uint64_t flags = prefix.number(2) >> 8;
    framing = {.is_new = true, .padding = (flags & 4) != 0 ? 2U : 0U};
    if ((flags & 32) != 0) prefix.take(16);  // times
    if ((flags & 16) != 0) prefix.take(4);   // settings for attributes
    size = prefix.number(size_t{1} << (flags & 3));
  }

  std::vector<Message> messages;
  std::vector<std::pair<uint64_t, uint64_t>> blocks{{object + available - prefix.left(), size}};
  uint64_t total = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    Fields block = read(blocks[i].first, blocks[i].second);
    total += block.left();
    if (framing.is_new && i > 0) {
      block.expect("OCHK");
      block = block.part(block.left() - std::min(block.left(), kChecksumBytes));
    }
    while (block.left() >= framing.header_bytes()) {
      if (total > kMaxStructure || messages.size() + blocks.size() > kMaxMessages) {
        fail(EFBIG, "the header of one of its objects is over the limit");
      }
      budget_.spend(1);
      const auto type = static_cast<Message::Type>(block.number(framing.type_bytes()));
      const uint64_t length = block.number(2);
      const bool is_shared = (block.number(1) & 2) != 0;
      block.take(framing.padding);
      Fields fields = block.part(length);
      if (type == Message::Type::continuation) {
        const uint64_t address = fields.address();
        blocks.emplace_back(address, fields.length());
      } else if (!is_shared) {
        messages.push_back({type, std::move(fields)});
      }
    }
  }
  return messages;
}

}  // namespace ckptfs::formats::hdf5
