#include "formats/pickle/load.h"

#include <charconv>

#include "formats/pickle/builder.h"
#include "formats/pickle/input.h"

namespace ckptfs::formats::pickle {
namespace {

constexpr uint8_t kHighestProtocol = 5;

// Named as in Python's pickletools.
// clang-format off
enum Opcode : uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kDup = '2', kFloat = 'F', kInt = 'I',
  kBinInt = 'J', kBinInt1 = 'K', kLong = 'L', kBinInt2 = 'M', kNone = 'N', kPersId = 'P',
  kBinPersId = 'Q', kReduce = 'R', kString = 'S', kBinString = 'T', kShortBinString = 'U',
  kUnicode = 'V', kBinUnicode = 'X', kAppend = 'a', kBuild = 'b', kGlobal = 'c', kDict = 'd',
  kEmptyDict = '}', kAppends = 'e', kGet = 'g', kBinGet = 'h', kInst = 'i', kLongBinGet = 'j',
  kList = 'l', kEmptyList = ']', kObj = 'o', kPut = 'p', kBinPut = 'q', kLongBinPut = 'r',
  kSetItem = 's', kTuple = 't', kEmptyTuple = ')', kSetItems = 'u', kBinFloat = 'G',
  kBinBytes = 'B', kShortBinBytes = 'C',
  kProto = 0x80, kNewObj, kExt1, kExt2, kExt4, kTuple1, kTuple2, kTuple3, kNewTrue, kNewFalse,
  kLong1, kLong4, kShortBinUnicode, kBinUnicode8, kBinBytes8, kEmptySet, kAddItems, kFrozenSet,
  kNewObjEx, kStackGlobal, kMemoize, kFrame, kByteArray8, kNextBuffer, kReadOnlyBuffer,
};
// clang-format on

class Machine {
 public:
  Machine(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget)
      : input_(file, begin, end, budget), budget_(budget) {}

  Document run() && {
    const uint64_t begin = input_.position();
    for (uint8_t opcode = input_.byte(); opcode != kStop; opcode = input_.byte()) {
      budget_.spend(1);
      if (const Value* value = produce(opcode)) {
        push(value);
      } else {
        perform(opcode);
      }
    }
    const Value* root = pop();
    return std::move(build_).finish(root, begin, input_.position());
  }

 private:
  // clang-format off
  // The value that an opcode leaves on the stack, or null if it is of the other sort.
  const Value* produce(uint8_t opcode) {
    switch (opcode) {
      case kNone: return build_.none();
      case kNewTrue: return build_.boolean(true);
      case kNewFalse: return build_.boolean(false);
      case kInt: case kLong: return decimal_integer();
      case kBinInt: return binary_integer(4);
      case kBinInt1: return build_.integer(input_.byte());
      case kBinInt2: return build_.integer(input_.number(2));
      case kLong1: return binary_integer(input_.byte());
      case kLong4: return binary_integer(input_.number(4));
      case kFloat: return build_.real(parse<double>(short_line()));
      case kBinFloat: return build_.real(std::bit_cast<double>(__builtin_bswap64(input_.number(8))));
      case kString: return text_line(unquote_string);
      case kUnicode: return text_line(unescape_unicode);
      case kShortBinString: return old_string(input_.byte());
      case kBinString: return old_string(input_.number(4));
      case kShortBinUnicode: return text(input_.byte());
      case kBinUnicode: return text(input_.number(4));
      case kBinUnicode8: return text(input_.number(8));
      case kShortBinBytes: return bytes(input_.byte());
      case kBinBytes: return bytes(input_.number(4));
      case kBinBytes8: case kByteArray8: return bytes(input_.number(8));
      case kNextBuffer: return skipped(0);
      case kExt1: return skipped(1);
      case kExt2: return skipped(2);
      case kExt4: return skipped(4);
      case kEmptyTuple: return collect(Kind::tuple, 0);
      case kTuple1: case kTuple2: case kTuple3: return collect(Kind::tuple, opcode - kTuple1 + 1);
      case kTuple: return collect(Kind::tuple, close_mark());
      case kEmptyList: return collect(Kind::list, 0);
      case kList: return collect(Kind::list, close_mark());
      case kEmptySet: return collect(Kind::set, 0);
      case kFrozenSet: return collect(Kind::set, close_mark());
      case kEmptyDict: return collect(Kind::dict, 0);
      case kDict: return dict(close_mark());
      case kGlobal: return global_lines();
      case kStackGlobal: return global_from_stack();
      case kReduce: case kNewObj: return call();
      case kNewObjEx: return call_with_keywords();
      case kInst: return old_instance();
      case kObj: return marked_instance();
      case kPersId: push(build_.text(short_line())); return collect(Kind::persistent, 1);
      case kBinPersId: return collect(Kind::persistent, 1);
      case kGet: return recall(parse<uint64_t>(short_line()));
      case kBinGet: return recall(input_.byte());
      case kLongBinGet: return recall(input_.number(4));
      case kDup: return top(1)[0];
      default: return nullptr;
    }
  }

  void perform(uint8_t opcode) {
    switch (opcode) {
      case kProto: return check_protocol(input_.byte());
      case kFrame: return input_.skip(8);
      case kReadOnlyBuffer: return;
      case kMark: return open_mark();
      case kPop: return drop(!marks_.empty() && marks_.back() == stack_.size() ? close_mark() : 1);
      case kPopMark: return drop(close_mark());
      case kAppend: return add_to_target(&Builder::append, 1);
      case kAppends: case kAddItems: return add_to_target(&Builder::append, close_mark());
      case kSetItem: return add_to_target(&Builder::assign, 2);
      case kSetItems: return add_to_target(&Builder::assign, close_mark());
      case kBuild: build_.set_state(top(2)[0], top(2)[1]); return drop(1);
      case kPut: return remember(parse<uint64_t>(short_line()));
      case kBinPut: return remember(input_.byte());
      case kLongBinPut: return remember(input_.number(4));
      case kMemoize: return remember(remembered_);
      default:
        fail_damaged("its pickle has the unknown opcode {:#04x} at byte {}", opcode,
                     input_.position() - 1);
    }
  }
  // clang-format on

  static void check_protocol(uint8_t protocol) {
    if (protocol > kHighestProtocol) fail(ENOTSUP, "pickle protocol {} is not known", protocol);
  }

  void push(const Value* value) {
    build_.make_room(stack_, 1);
    stack_.push_back(value);
  }

  Values top(size_t count) const {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) {
      fail_damaged("its pickle takes from an empty stack at byte {}", input_.position() - 1);
    }
    return Values(stack_).last(count);
  }

  void drop(size_t count) { stack_.resize(stack_.size() - top(count).size()); }

  const Value* pop() {
    const Value* value = top(1)[0];
    stack_.pop_back();
    return value;
  }

  void open_mark() {
    if (marks_.size() == kMaxOpenMarks) {
      fail(EFBIG, "its pickle nests deeper than the limit of {}", kMaxOpenMarks);
    }
    marks_.push_back(stack_.size());
  }

  // Returns the number of values above the mark.
  size_t close_mark() {
    if (marks_.empty()) fail_damaged("its pickle lacks a mark at byte {}", input_.position() - 1);
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void remember(uint64_t index) {
    if (index >= kMaxMemo)
      fail(EFBIG, "its pickle's memo is over the limit of {} entries", kMaxMemo);
    if (index >= memo_.size()) {
      budget_.spend(index - memo_.size());
      build_.make_room(memo_, index + 1 - memo_.size());
      memo_.resize(index + 1);
    }
    if (memo_[index] == nullptr) ++remembered_;
    memo_[index] = top(1)[0];
  }

  const Value* recall(uint64_t index) const {
    if (index >= memo_.size() || memo_[index] == nullptr) {
      fail_damaged("its pickle refers to memo entry {}, which was never set", index);
    }
    return memo_[index];
  }

  std::string short_line() {
    std::optional<std::string> line = input_.line();
    if (!line) fail(EFBIG, "its pickle has a name or number over the limit of {} bytes", kMaxText);
    return std::move(*line);
  }

  template <typename Number>
  static Number parse(std::string_view digits) {
    Number number{};
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    if (error != std::errc() || end != digits.end()) fail_damaged("its pickle has a bad number");
    return number;
  }

  const Value* decimal_integer() {
    std::string digits = short_line();
    if (digits == "00" || digits == "01") return build_.boolean(digits == "01");
    if (digits.ends_with('L')) digits.pop_back();
    int64_t number = 0;
    const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (result.ec == std::errc::result_out_of_range) return build_.opaque();
    return build_.integer(parse<int64_t>(digits));
  }

  const Value* binary_integer(uint64_t width) {
    if (width > sizeof(int64_t)) return skipped(width);
    if (width == 0) return build_.integer(0);
    const uint64_t unused = 64 - 8 * width;
    return build_.integer(static_cast<int64_t>(input_.number(width) << unused) >> unused);
  }

  const Value* skipped(uint64_t size) {
    input_.skip(size);
    return build_.opaque();
  }

  const Value* text(uint64_t size) {
    return size > kMaxText ? skipped(size) : build_.text(input_.text(size));
  }

  const Value* text_line(std::string (*decode)(std::string_view)) {
    const std::optional<std::string> line = input_.line();
    return line ? build_.text(decode(*line)) : build_.opaque();
  }

  const Value* bytes(uint64_t size) {
    const Payload payload{input_.position(), size};
    input_.skip(size);
    return build_.bytes(payload);
  }

  // Python 2 had one type for text and bytes.
  const Value* old_string(uint64_t size) {
    const uint64_t offset = input_.position();
    return size > kMaxText ? bytes(size) : build_.old_string(input_.text(size), offset);
  }

  const Value* collect(Kind kind, size_t count) {
    const Value* value = build_.container(kind, top(count));
    drop(count);
    return value;
  }

  const Value* dict(size_t count) {
    const Value* value = build_.container(Kind::dict, {});
    build_.assign(value, top(count));
    drop(count);
    return value;
  }

  void add_to_target(void (Builder::*add)(const Value*, Values), size_t count) {
    (build_.*add)(top(count + 1)[0], top(count));
    drop(count);
  }

  const Value* global_lines() {
    const std::string module = short_line();
    return build_.global(module, short_line());
  }

  const Value* global_from_stack() {
    const std::string_view name = pop()->text();
    const std::string_view module = pop()->text();
    if (name.empty() || module.empty()) fail_damaged("its pickle has a class without a name");
    budget_.spend_on_text(module.size() + name.size());
    return build_.global(module, name);
  }

  const Value* object(const Value* callable, const Value* arguments) {
    const Value* made = build_.object(callable, arguments);
    budget_.spend(made->entries().size() + made->arguments().items().size());
    return made;
  }

  const Value* call() {
    const Value* arguments = pop();
    return object(pop(), arguments);
  }

  // The keywords are kept as the object's entries.
  const Value* call_with_keywords() {
    const Values keywords = pop()->entries();
    const Value* made = call();
    budget_.spend(keywords.size());
    build_.assign(made, keywords);
    return made;
  }

  const Value* old_instance() {
    const Value* type = global_lines();
    return object(type, collect(Kind::tuple, close_mark()));
  }

  const Value* marked_instance() {
    const size_t count = close_mark();
    if (count == 0) fail_damaged("its pickle has an instance without a class");
    push(collect(Kind::tuple, count - 1));
    return call();
  }

  Input input_;
  Budget& budget_;
  Builder build_;
  std::vector<const Value*> stack_;
  std::vector<size_t> marks_;
  std::vector<const Value*> memo_;
  uint64_t remembered_ = 0;
};

}  // namespace

bool has_signature(ByteView head) {
  if (head.size() < 2 || head[0] != kProto || head[1] < 2 || head[1] > kHighestProtocol)
    return false;
  // Two bytes alone would claim too many other files, so the next must be able to come first.
  constexpr std::string_view kOpeners = "()]}BCGJKMNTUXc\x88\x89\x8a\x8b\x8c\x8d\x8e\x8f\x95\x96";
  return head.size() == 2 || kOpeners.find(static_cast<char>(head[2])) != std::string_view::npos;
}

Document load(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget) {
  return Machine(file, begin, end, budget).run();
}

Document load(const ByteSource& file) {
  Budget budget;
  return load(file, 0, file.size(), budget);
}

}  // namespace ckptfs::formats::pickle
