#include "formats/hdf5/hdf5.h"

#include <algorithm>

#include "base/error.h"
#include "formats/element_type.h"
#include "formats/hdf5/groups.h"

namespace ckptfs::formats {
namespace hdf5 {
namespace {

constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";

Fields* find_message(std::vector<Message>& messages, Message::Type type) {
  const auto found = std::ranges::find(messages, type, &Message::type);
  return found != messages.end() ? &found->fields : nullptr;
}

bool mentions(Fields fields, std::string_view word) {
  return text_of(fields.take(fields.left())).find(word) != std::string_view::npos;
}

// Nothing for a dataset that has no elements at all, as opposed to a scalar.
std::optional<std::vector<uint64_t>> shape_of(Fields& dataspace) {
  constexpr uint64_t kNull = 2;
  const uint64_t version = dataspace.number(1);
  std::vector<uint64_t> shape(dataspace.number(1));
  dataspace.take(1);
  if (version == 1) dataspace.take(5);
  if (version > 1 && dataspace.number(1) == kNull) return std::nullopt;
  for (uint64_t& extent : shape) extent = dataspace.length();
  return shape;
}

std::optional<ElementType> float_type_of(Fields& properties, uint64_t size) {
  properties.take(5);
  const uint64_t exponent_bits = properties.number(1);
  if (size == 2 && exponent_bits == 8) return element_type_named("bfloat16");
  const uint64_t usual = size == 2 ? 5 : size == 4 ? 8 : 11;
  if (size == 1 || exponent_bits != usual) return std::nullopt;
  return element_type_of_code(fmt::format("f{}", size));
}

// Nothing for strings, records and the like.
std::optional<ElementType> type_of(Fields& datatype, const std::vector<Message>& messages) {
  enum Class : uint8_t { kInteger = 0, kFloat = 1, kOpaque = 5, kEnum = 8 };
  const uint64_t kind = datatype.number(1) & 15;
  const uint64_t bits = datatype.number(3);
  const uint64_t size = datatype.number(4);
  if (kind == kEnum && size == 1 && mentions(datatype, "FALSE")) return element_type_named("bool");
  // Keras saves bfloat16 as pairs of bytes, and gives no other dataset this attribute.
  if (kind == kOpaque && size == 2 && std::ranges::any_of(messages, [](const Message& message) {
        return message.type == Message::Type::attribute && mentions(message.fields, "dtype");
      })) {
    return element_type_named("bfloat16");
  }
  std::optional<ElementType> type;
  if (kind == kFloat) type = float_type_of(datatype, size);
  if (kind == kInteger) {
    type = element_type_of_code(fmt::format("{}{}", (bits & 8) != 0 ? 'i' : 'u', size));
  }
  return type && (bits & 1) != 0 ? big_endian(*type) : type;
}

uint64_t contiguous_address_of(Fields& layout) {
  constexpr uint64_t kContiguous = 1;
  const bool is_old = layout.number(1) < 3;
  if (is_old) layout.take(1);
  if (layout.number(1) != kContiguous) return kNoAddress;
  if (is_old) layout.take(5);
  return layout.address();
}

class DatasetFinder {
 public:
  DatasetFinder(File& file, Findings& findings) : file_(file), findings_(findings) {}

  void visit(uint64_t object) {
    if (std::ranges::find(groups_, object) != groups_.end()) return;  // a link to a parent
    if (groups_.size() > kMaxHdf5Depth) {
      fail(EFBIG, "its groups are nested over the limit of {} levels", kMaxHdf5Depth);
    }
    std::vector<Message> messages = file_.messages_of(object);
    if (Fields* layout = find_message(messages, Message::Type::layout)) {
      return add_dataset(*layout, messages);
    }
    // The groups on the way down stay in memory, so only what they need is kept.
    std::erase_if(messages,
                  [](const Message& one) { return one.type == Message::Type::attribute; });
    const size_t held_before = held_;
    for (const Message& message : messages) held_ += sizeof message + message.fields.left();
    if (held_ > kMaxStructure) fail(EFBIG, "the headers of its groups are over the limit");
    groups_.push_back(object);
    for (Message& message : messages) {
      visit_members(file_, message, [&](std::string_view name, uint64_t member) {
        path_.push_back({Key::Kind::text, std::string(name)});
        visit(member);
        path_.pop_back();
      });
    }
    groups_.pop_back();
    held_ = held_before;
  }

 private:
  void add_dataset(Fields& layout, std::vector<Message>& messages) {
    Fields* dataspace = find_message(messages, Message::Type::dataspace);
    Fields* datatype = find_message(messages, Message::Type::datatype);
    Tensor tensor;
    for (const Key& key : path_) tensor.name += (tensor.name.empty() ? "" : ".") + key.text;
    if (path_.size() > 1) tensor.path = path_;
    if (dataspace == nullptr || datatype == nullptr) return note(tensor, "has a shared type");
    const auto shape = shape_of(*dataspace);
    const auto type = type_of(*datatype, messages);
    if (!shape || !type) return;
    tensor.shape = *shape;
    set_element_type(tensor, *type);
    if (tensor.elements() != 0) {
      const uint64_t address = contiguous_address_of(layout);
      if (address == kNoAddress) {
        return note(tensor, "is not contiguous; save without chunks or compression to get deltas");
      }
      tensor.offset = file_.offset_of(address, tensor.span());
    }
    findings_.add(std::move(tensor));
  }

  void note(const Tensor& tensor, std::string_view what) {
    findings_.note_problem(fmt::format("{} {}", quoted_name(tensor.name), what));
  }

  File& file_;
  Findings& findings_;
  std::vector<uint64_t> groups_;  // those that lead to the present object
  std::vector<Key> path_;
  size_t held_ = 0;
};

}  // namespace
}  // namespace hdf5

bool is_hdf5(ByteView head) {
  return text_of(head).starts_with(hdf5::kSignature);
}

void read_hdf5_part(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget,
                    Findings& findings) {
  hdf5::File structures(file, begin, end, budget);
  if (!structures.was_closed()) findings.note_truncated("its writer did not close it");
  hdf5::DatasetFinder(structures, findings).visit(structures.root());
}

void read_hdf5(const ByteSource& file, Findings& findings) {
  Budget budget;
  read_hdf5_part(file, 0, file.size(), budget, findings);
}

}  // namespace ckptfs::formats
