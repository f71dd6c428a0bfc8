#include "formats/hdf5/groups.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace ckptfs::formats::hdf5 {
namespace {

constexpr size_t kMaxName = 4096;
constexpr uint64_t kMaxTreeDepth = 8;  // enough for billions of members

size_t bytes_to_count(uint64_t most) {
  return (std::max<size_t>(std::bit_width(most), 1) - 1) / 8 + 1;
}

// The default kind of group: a B-tree whose leaves hold addresses, and offsets of names in a heap.
class SymbolTable {
 public:
  SymbolTable(File& file, uint64_t heap, const MemberVisitor& visit) : file_(file), visit_(visit) {
    Fields header = file.read(heap, 8 + 2 * file.widths().length + file.widths().address);
    header.expect("HEAP");
    header.take(4 + 2 * file.widths().length);
    names_ = header.address();
  }

  void visit_node(uint64_t address, uint64_t most_levels) {
    const Widths widths = file_.widths();
    Fields header = file_.read(address, 8);
    header.expect("TREE");
    const uint64_t level = header.number(2) >> 8;
    if (level >= most_levels) fail_damaged("the B-tree of one of its groups makes no sense");
    Fields children = file_.read(address + 8 + 2 * widths.address,
                                 header.number(2) * (widths.length + widths.address));
    while (children.left() > 0) {
      children.length();  // its key
      const uint64_t child = children.address();
      level > 0 ? visit_node(child, level) : visit_leaf(child);
    }
  }

 private:
  void visit_leaf(uint64_t address) {
    constexpr size_t kCacheBytes = 24;
    Fields header = file_.read(address, 8);
    header.expect("SNOD");
    header.take(2);
    const Widths widths = file_.widths();
    Fields entries =
        file_.read(address + 8, header.number(2) * (widths.length + widths.address + kCacheBytes));
    while (entries.left() > 0) {
      const uint64_t name = saturating_add(names_, entries.length());
      const uint64_t object = entries.address();
      entries.take(kCacheBytes);
      if (object != kNoAddress) visit_(name_at(name), object);
    }
  }

  std::string name_at(uint64_t address) {
    for (const size_t size : {size_t{64}, kMaxName}) {
      Fields bytes = file_.read_up_to(address, size);
      const std::string_view text = text_of(bytes.take(bytes.left()));
      if (const size_t end = text.find('\0'); end != text.npos) {
        return std::string(text.substr(0, end));
      }
    }
    fail(EFBIG, "a name is over the limit of {} bytes", kMaxName);
  }

  File& file_;
  const MemberVisitor& visit_;
  uint64_t names_ = 0;
};

void visit_link(Fields& link, const MemberVisitor& visit) {
  const uint64_t flags = link.number(2) >> 8;
  const bool is_hard = (flags & 8) == 0 || link.number(1) == 0;
  if ((flags & 4) != 0) link.take(8);   // the order of creation
  if ((flags & 16) != 0) link.take(1);  // the character set
  const ByteView name = link.take(link.number(size_t{1} << (flags & 3)));
  if (name.size() > kMaxName) fail(EFBIG, "a name is over the limit of {} bytes", kMaxName);
  if (is_hard) visit(text_of(name), link.address());
}

// Its space is a table of blocks, `width_` to a row. They double in size from the third row on,
// and a block that would be too large is such a table itself.
class FractalHeap {
 public:
  FractalHeap(File& file, uint64_t address) : file_(file) {
    const Widths widths = file.widths();
    Fields header = file.read(address, 22 + 12 * widths.length + 3 * widths.address);
    header.expect("FRHP");
    header.take(3);
    if (header.number(2) != 0) fail(ENOTSUP, "the names in one of its groups are compressed");
    header.take(5 + 10 * widths.length + 2 * widths.address);
    width_ = header.number(2);
    first_size_ = header.length();
    largest_size_ = header.length();
    offset_bytes_ = divide_up(header.number(2), 8);
    header.take(2);
    root_ = header.address();
    is_table_ = header.number(2) > 0;
    if (width_ == 0 || first_size_ == 0) fail_damaged("one of its heaps makes no sense");
  }

  Fields object(Fields id) {
    if (id.number(1) != 0) fail(ENOTSUP, "a name in one of its groups is too long");
    uint64_t offset = id.number(offset_bytes_);
    uint64_t block = root_;
    for (bool is_table = is_table_; is_table;) {
      uint64_t row = 0;
      uint64_t size = first_size_;
      while (offset / width_ >= size) {
        offset -= size * width_;
        if (row++ > 0) size = saturating_multiply(size, 2);
      }
      const size_t address_bytes = file_.widths().address;
      const uint64_t entry = row * width_ + offset / size;
      const uint64_t place = 5 + address_bytes + offset_bytes_ + entry * address_bytes;
      block = file_.read(saturating_add(block, place), address_bytes).address();
      offset %= size;
      is_table = size > largest_size_;
    }
    return file_.read(saturating_add(block, offset), id.number(id.left()));
  }

 private:
  File& file_;
  uint64_t width_ = 0;
  uint64_t first_size_ = 0;
  uint64_t largest_size_ = 0;
  size_t offset_bytes_ = 0;
  uint64_t root_ = 0;
  bool is_table_ = false;
};

// A newer group with many members: links in a heap, which the records of a B-tree point at.
class DenseLinks {
 public:
  DenseLinks(File& file, uint64_t heap, const MemberVisitor& visit)
      : file_(file), heap_(file, heap), visit_(visit) {}

  void visit_tree(uint64_t address) {
    Fields header = file_.read(address, 18 + file_.widths().address);
    header.expect("BTHD");
    header.take(2);
    const uint64_t node_bytes = header.number(4);
    record_bytes_ = header.number(2);
    const uint64_t depth = header.number(2);
    if (depth > kMaxTreeDepth || record_bytes_ == 0 || node_bytes < kLeastNodeBytes) {
      fail_damaged("the B-tree of one of its groups makes no sense");
    }
    // The counts beside a child's address are as wide as their largest values need.
    uint64_t below = (node_bytes - kNodeOverhead) / record_bytes_;
    count_bytes_ = bytes_to_count(below);
    total_bytes_ = {0};
    while (total_bytes_.size() < depth) {
      const uint64_t pointer = pointer_bytes(total_bytes_.size());
      const uint64_t own = (node_bytes - kNodeOverhead - pointer) / (record_bytes_ + pointer);
      below = saturating_add(saturating_multiply(own + 1, below), own);
      total_bytes_.push_back(bytes_to_count(below));
    }
    header.take(2);
    const uint64_t root = header.address();
    if (root != kNoAddress) visit_node(root, header.number(2), depth);
  }

 private:
  static constexpr uint64_t kNodeOverhead = 10;
  static constexpr uint64_t kLeastNodeBytes = 64;

  uint64_t pointer_bytes(uint64_t depth) const {
    return file_.widths().address + count_bytes_ + total_bytes_[depth - 1];
  }

  void visit_node(uint64_t address, uint64_t records, uint64_t depth) {
    const uint64_t pointers = depth > 0 ? (records + 1) * pointer_bytes(depth) : 0;
    Fields node = file_.read(address, 6 + records * record_bytes_ + pointers);
    node.expect(depth > 0 ? "BTIN" : "BTLF");
    node.take(2);
    for (uint64_t i = 0; i < records; ++i) {
      Fields record = node.part(record_bytes_);
      record.take(4);  // the name's hash
      Fields link = heap_.object(std::move(record));
      visit_link(link, visit_);
    }
    while (node.left() > 0) {
      Fields pointer = node.part(pointer_bytes(depth));
      const uint64_t child = pointer.address();
      visit_node(child, pointer.number(count_bytes_), depth - 1);
    }
  }

  File& file_;
  FractalHeap heap_;
  const MemberVisitor& visit_;
  uint64_t record_bytes_ = 0;
  size_t count_bytes_ = 0;
  std::vector<size_t> total_bytes_;  // by the depth of the child
};

}  // namespace

void visit_members(File& file, Message& message, const MemberVisitor& visit) {
  Fields& fields = message.fields;
  if (message.type == Message::Type::link) {
    visit_link(fields, visit);
  } else if (message.type == Message::Type::symbol_table) {
    const uint64_t tree = fields.address();
    SymbolTable(file, fields.address(), visit).visit_node(tree, kMaxTreeDepth);
  } else if (message.type == Message::Type::link_info) {
    if ((fields.number(2) >> 8 & 1) != 0) fields.take(8);  // the order of creation
    const uint64_t heap = fields.address();
    if (heap != kNoAddress) DenseLinks(file, heap, visit).visit_tree(fields.address());
  }
}

}  // namespace ckptfs::formats::hdf5
