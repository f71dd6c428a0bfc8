// Sizes and speeds of the block codec, in memory and on one core, beside two baselines: memcpy,
// and XOR with the base, byte planes and zstd level 1.

#include <zstd.h>

#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <functional>

#include "base/error.h"
#include "codec/kernels.h"
#include "codec/synthetic.h"

namespace ckptfs {
namespace {

constexpr std::string_view kUsage = R"(usage: codec_bench [DTYPE ROW_ELEMENTS BASE NEXT]...
BASE and NEXT are files of raw values, equal in size. Without any, made-up weights are used.
example: codec_bench bf16 768 step-1.bin step-2.bin
)";

// The best CPU time of several runs; `prepare` is not timed.
double seconds_for(const std::function<void()>& work, const std::function<void()>& prepare = {}) {
  double best = 1e9;
  for (int run = 0; run < 7; ++run) {
    if (prepare) prepare();
    const std::clock_t start = std::clock();
    work();
    best = std::min(best, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return std::max(best, 1e-6);
}

struct Block {
  codec::BlockShape shape;
  ByteView base;
  ByteView next;
  MutableBytes out;
};

struct Measure {
  size_t bytes = 0;
  double encode_seconds = 0;
  double decode_seconds = 0;
  double modelled_seconds = 0;
};

class Bench {
 public:
  explicit Bench(const test::Pair& pair) : pair_(pair), out_(pair.next.size()) {
    const size_t width = size_of(pair.shape.dtype);
    for (size_t at = 0; at < out_.size(); at += codec::kBlockElements * width) {
      const size_t size = std::min(codec::kBlockElements * width, out_.size() - at);
      codec::BlockShape shape = pair.shape;
      if (shape.row_elements != 0) shape.first_column = at / width % shape.row_elements;
      blocks_.push_back({shape,
                         ByteView(pair.base).subspan(at, size),
                         ByteView(pair.next).subspan(at, size),
                         {&out_[at], size}});
    }
  }

  double copy_seconds() {
    return seconds_for([&] {
      for (const Block& block : blocks_) codec::copy_bytes(block.next, block.out.data());
    });
  }

  Measure ours(bool with_base) {
    std::vector<codec::Encoded> coded(blocks_.size());
    Measure measure;
    measure.encode_seconds = for_all([&](const Block& block, size_t i) {
      auto delta =
          with_base ? codec::encode_delta(block.shape, block.next, block.base) : std::nullopt;
      coded[i] = delta ? std::move(*delta) : codec::encode_alone(block.shape, block.next);
    });
    measure.decode_seconds = decode_all([&](const Block& block, size_t i) {
      codec::decode(coded[i].coding, block.shape.dtype, coded[i].payload, block.out);
    });
    for (const codec::Encoded& encoded : coded) {
      measure.bytes += encoded.payload.size();
      measure.modelled_seconds += encoded.cost * 1e-6;
    }
    return measure;
  }

  // The baseline splits and joins planes with the codec's own vector loops.
  Measure xor_planes() {
    const codec::Element element{.width = static_cast<unsigned>(size_of(pair_.shape.dtype))};
    const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> packer(ZSTD_createCCtx(),
                                                                      ZSTD_freeCCtx);
    const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> unpacker(ZSTD_createDCtx(),
                                                                        ZSTD_freeDCtx);
    Bytes mixed(codec::kBlockElements * element.width);
    Bytes split(mixed.size());
    Bytes frame(ZSTD_compressBound(codec::kBlockElements));
    codec::Planes planes{};
    codec::ConstPlanes filled{};
    for (size_t p = 0; p < element.width; ++p)
      filled[p] = planes[p] = &split[p * codec::kBlockElements];
    std::vector<Bytes> frames(blocks_.size() * element.width);

    Measure measure;
    measure.encode_seconds = for_all([&](const Block& block, size_t i) {
      xor_bytes(block.next, block.base.data(), mixed.data());
      codec::kernels::split_planes(element, {mixed.data(), block.next.size()}, planes);
      for (size_t p = 0; p < element.width; ++p) {
        const size_t size = ZSTD_compressCCtx(packer.get(), frame.data(), frame.size(), planes[p],
                                              element.count(block.next), 1);
        frames[i * element.width + p].assign(frame.data(), frame.data() + size);
      }
    });
    measure.decode_seconds = decode_all([&](const Block& block, size_t i) {
      for (size_t p = 0; p < element.width; ++p) {
        const Bytes& packed = frames[i * element.width + p];
        ZSTD_decompressDCtx(unpacker.get(), planes[p], codec::kBlockElements, packed.data(),
                            packed.size());
      }
      codec::kernels::join_planes(element, filled, {mixed.data(), block.out.size()});
      xor_bytes(block.out, mixed.data(), block.out.data());
    });
    for (const Bytes& packed : frames) measure.bytes += packed.size();
    return measure;
  }

 private:
  using Step = std::function<void(const Block&, size_t)>;

  static void xor_bytes(ByteView left, const uint8_t* right, uint8_t* out) {
    using Words = uint64_t __attribute__((vector_size(16)));
    size_t i = 0;
    for (; i + sizeof(Words) <= left.size(); i += sizeof(Words)) {
      store(out + i, load<Words>(&left[i]) ^ load<Words>(right + i));
    }
    for (; i < left.size(); ++i) out[i] = left[i] ^ right[i];
  }

  double for_all(const Step& step, const std::function<void()>& prepare = {}) {
    return seconds_for(
        [&] {
          for (size_t i = 0; i < blocks_.size(); ++i) step(blocks_[i], i);
        },
        prepare);
  }

  double decode_all(const Step& step) {
    const double seconds = for_all(step, [&] { codec::copy_bytes(pair_.base, out_.data()); });
    if (out_ != pair_.next) fail(EIO, "decoding gave the wrong bytes");
    return seconds;
  }

  const test::Pair& pair_;
  Bytes out_;
  std::vector<Block> blocks_;
};

void report(std::string_view name, const test::Pair& pair) {
  Bench bench(pair);
  const auto size = static_cast<double>(pair.next.size());
  const auto columns = [&](const Measure& measure) {
    const std::string model =
        measure.modelled_seconds == 0
            ? ""
            : fmt::format(" {:5.2f}", measure.modelled_seconds / measure.decode_seconds);
    return fmt::format("{:7.3f} {:5.2f} {:5.2f}{}", size / static_cast<double>(measure.bytes),
                       size / measure.encode_seconds / 1e9, size / measure.decode_seconds / 1e9,
                       model);
  };
  fmt::print("{:24.24} | {} | {} | {} | {:6.2f}\n", name, columns(bench.ours(false)),
             columns(bench.ours(true)), columns(bench.xor_planes()),
             size / bench.copy_seconds() / 1e9);
}

void report_synthetic() {
  constexpr size_t kCount = 32 * codec::kBlockElements;
  report("dense f32", test::train({DType::f32, kCount}));
  report("dense bf16", test::train({DType::bf16, kCount}));
  report("dense bf16 held in f32", widened(test::train({DType::bf16, kCount})));
  report("small steps bf16", test::train({DType::bf16, kCount, 3e-5}));
  report("0.5% of values f32", test::train({DType::f32, kCount, 0.02, 0.005}));
  report("6% of rows f32", test::train({DType::f32, kCount, 0.1, 0.06, 64}));
}

Bytes read_values(const std::string& path) {
  Bytes bytes(std::filesystem::file_size(path));
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)))
    fail_errno("read", path);
  return bytes;
}

void report_files(std::span<char*> words) {
  size_t number = 0;
  while (number < kDTypeCount && name_of(dtype_from_number(number)) != words[0]) ++number;
  if (number == kDTypeCount) fail(EINVAL, "{} is no type; try f32, bf16 or bytes", words[0]);
  const test::Pair pair{{dtype_from_number(number), std::strtoull(words[1], nullptr, 10)},
                        read_values(words[2]),
                        read_values(words[3])};
  if (pair.base.empty() || pair.base.size() != pair.next.size()) {
    fail(EINVAL, "{} and {} must be of one size, and not empty", words[2], words[3]);
  }
  report(std::filesystem::path(words[3]).stem().string(), pair);
}

}  // namespace
}  // namespace ckptfs

int main(int argc, char** argv) try {
  const std::span<char*> words(argv + 1, argv + argc);
  if (words.size() % 4 != 0) {
    fmt::print(stderr, "{}", ckptfs::kUsage);
    return 2;
  }
  fmt::print(
      "ratio: raw / coded; enc, dec, memcpy: raw GB/s; model: modelled / measured decoding\n");
  fmt::print("{:24} | {:25} | {:25} | {:19} |\n", "", "alone", "with a base", "XOR planes");
  fmt::print("{0:24} | {1} model | {1} model | {1} | memcpy\n", "", "  ratio   enc   dec");
  if (words.empty()) ckptfs::report_synthetic();
  for (size_t i = 0; i < words.size(); i += 4) ckptfs::report_files(words.subspan(i, 4));
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputc('\n', stderr);
  return 1;
}
