// Stored payloads must decode for ever. The encoder may come to write others; these never change.

#include "codec/checks.h"

namespace ckptfs::codec {
namespace {

void expect_decodes(Coding coding, const test::Pair& pair, std::string_view hex) {
  Bytes payload;
  for (size_t i = 0; i < hex.size(); i += 2) {
    payload.push_back(static_cast<uint8_t>(std::stoi(std::string(hex.substr(i, 2)), nullptr, 16)));
  }
  Bytes block = pair.base;
  decode(coding, pair.shape.dtype, payload, block);
  EXPECT_EQ(block, pair.next);
}

test::Pair without_base(DType dtype, const Bytes& block) {
  return {{dtype}, Bytes(block.size()), block};
}

// 0 1 0 2 0 1 0 3 ..., which repeats and is skewed.
test::Pair ruler() {
  Bytes marks(500);
  for (size_t i = 0; i < marks.size(); ++i)
    marks[i] = static_cast<uint8_t>(std::countr_zero(i + 1));
  marks[7] = 14;
  return without_base(DType::u8, marks);
}

TEST(Format, CodingNumbers) {
  const std::vector<std::string_view> names = {
      "raw",           "lz4",  "dense",    "sparse_delta", "dense_delta", "patch",
      "retyped_delta", "cast", "low_rank", "scaled",       "factored"};
  for (size_t number = 0; number < names.size(); ++number) {
    EXPECT_EQ(name_of(coding_from_number(number)), names[number]);
  }
}

TEST(Format, WorkedByHand) {
  // Twice the bf16 -1.0, 0xbf80, rotated to 0x7f01: two constant streams.
  expect_decodes(Coding::dense, without_base(DType::bf16, {0x80, 0xbf, 0x80, 0xbf}), "0101017f");
  // Rows of 2 from column 1. The rows' factors are 2 and -2, and the columns' halve and double.
  // Steps of 0, 0 and 1 follow, without low bits.
  expect_decodes(Coding::factored, without_base(DType::bf16, {0x80, 0x40, 0x80, 0xbf, 0x81, 0xc0}),
                 "0101"
                 "000001008080"
                 "00010000ff01"
                 "0000000040404100");
  // The example in docs/codec.md.
  expect_decodes(Coding::dense_delta,
                 {{DType::bf16}, {0x80, 0x3f, 0x00, 0x3e}, {0x81, 0x3f, 0x0b, 0xbe}},
                 "017f070041c10107");
  // Two nudges among all values: gap 0 and up, then gap 3 and down, with one low bit each.
  expect_decodes(Coding::sparse_delta, {{DType::f8_e4m3}, {8, 8, 8, 8, 8}, {9, 8, 8, 8, 7}},
                 "020000010501010900");
}

TEST(Format, StreamKinds) {
  expect_decodes(Coding::dense, ruler(),
                 "022020208701f1b66ddbb66d0732f9ff65f2647232f964723279323999fc647232793239997c3239"
                 "993c999c0cf993c9c9e4c9e464f2c9e464f2647232f9c9e464f2647232f96472327932390126ff64"
                 "7232793239997c3239993c999c4c7e3239993c999c4c3e999c4c9e4c0027933f999c4c9e4c4e269f"
                 "4c4e264f2627939f4c4e264f2627934f2627932703");
  expect_decodes(Coding::dense, ruler(),
                 "038a0189814188a4a7b3413bcda407060848810641d4bc3c300870123c98e8e9840010e8f460e0a2"
                 "d3e70060e0e5c0c1224ca44083009a0707262639091e0c3c0d10204a767a30707042008828e9e5c0"
                 "c1001320d0a2909a070706490682272e3d0d1000920d1e4cf4747a18002c3d18b8e8840910681052"
                 "e1e022cb2403c183a58301ba68f9264f06be860200");
  expect_decodes(Coding::dense, ruler(),
                 "045728b52ffd60f4006d02009244088d111541111000000204d0b164c7961d4b76acd9b164c7961d"
                 "4b76ec80000408203d24e0d704724c8ec9313926c7e4983826c7e4981c9363724c8e9163724c8ec9"
                 "313926c7e43c5b8a03");
}

TEST(Format, Dense) {
  expect_decodes(Coding::dense, test::train({DType::bf16, 60}),
                 "00c7a351c14aa3645645d41674a82d68771333e1531f4fa6e5e599c1c76727814bcb288c17830a9c"
                 "75524e713d2ee197f43638d33b38e1e98cc2b1300c031d01e228ff2ee9838e7e0d0e26e1e30ef9c3"
                 "1a2d64c791cd55e915400900");
  expect_decodes(Coding::dense, widened(test::train({DType::bf16, 40})),
                 "0100010000c7a351c14aa3645645d41674a82d68771333e1531f4fa6e5e599c1c76727814bcb288c"
                 "17830a9c75031601e6f2a27799342d6e76802888991461114ea9c91800");
}

TEST(Format, DenseDelta) {
  expect_decodes(Coding::dense_delta, test::train({DType::f64, 12, 1e-9}),
                 "0196083403070006720084400125c0f91f9b746dae11024ccd92dd5b2e5a964c1ee6a0de4ee1ca5b"
                 "00ceb554c41995f7d25b03");
  expect_decodes(Coding::dense_delta, test::train({DType::f32, 40, 1e-4}),
                 "018a0117030c0002362346898d147c2c21003e79da714fbcf602663a82fce48f8c415473096373a9"
                 "9b341855f7562f93a6fd6d891c0a91c281f0881087dd1b56ea9fdc2ea90d8d999212f7096570396e"
                 "00");
  expect_decodes(Coding::dense_delta, test::train({DType::f16, 60}),
                 "011409031600bbbc884d22f1b45a761bfddbcd92cd7f923cca7f0130a7d61802a68743e2cfb7f24a"
                 "0ea21a9194781cd435cb7c27e92151ffd02d1065ed2f8a11466d3839b1dd4dc5ea76f801");
  expect_decodes(Coding::dense_delta, test::train({DType::bf16, 100, 0.1}),
                 "01830107032b013d755b0ad46fdfdad1c515feff419b7eb95613432aaf6206b20b697f23210f2c5f"
                 "8ac74559093a890200429241a5a3e0c014404813346ce3d9146ac51e2e7ae52b13eb33ebcdbe9f78"
                 "6ba258ae32e957d2b145e48a1b65ad4e949091a1444ec5e72caf339d5f2af4cf56c5a229");
  expect_decodes(
      Coding::dense_delta, test::train({DType::f8_e4m3, 100, 0.2}),
      "010703033a026fd78d7aaf0377f6b97bc6687e31a48a10808097320fb458b4cdbca1a75deb4a3694"
      "e10dfb8df3fd60c977ec8ed426328d03a13180500b000010c13cdfa37b387a7a277f0c608edf53d8");
  expect_decodes(
      Coding::dense_delta, test::train({DType::f8_e5m2, 100, 0.4}),
      "0111020332027b176f4b07de37ff6b26708ff55f309d980491256479647919092d022009cd33ace9"
      "361fc56e766ca2d52059791c4c000018a52f9db6dca2f257f3f9a8155be783611f5b75ab82daee38");
  expect_decodes(Coding::dense_delta, test::train({DType::i32, 60, 0.3}),
                 "000419031100026616bcb2f4f6f4324a1965b01590001e9c3f713881ef49dbb9b676ce22f974669e"
                 "04a81db9c032561a35fbcd7ceb");
}

TEST(Format, DenseDeltaWithZeroBitsAndEscapes) {
  test::Pair pair = widened(test::train({DType::bf16, 60}));
  store<float>(pair.base.data(), 0);
  expect_decodes(Coding::dense_delta, pair,
                 "0d810107100316d841cfda9209a9ae5c65ce468cf936f09de8ad3e00001a178092623e3ea5b082c4"
                 "b6f1d6d82d80d6133758957471b98300000100010001c7017f");
}

TEST(Format, SparseDelta) {
  expect_decodes(Coding::sparse_delta, test::train({DType::f32, 5000, 1e-4, 0.006}),
                 "00220319d97d63ffbf5432911e9dc2f251212e79ae58b6d375d107000015647cab845dc66e83d18a"
                 "ac5378ee34226fdc9dd400018a01170308000232f318526102340e310e6004eebf3fbf2a236cee89"
                 "b774c17d9921c64c315820aa38368fbcc0084be7efb72bf541f0d3d9d3dbf9afc67c9371ea52");
  expect_decodes(
      Coding::sparse_delta, test::train({DType::f32, 400, 1e-4, 0.2, 16}),
      "010f000500000605000001020309170f00007a7a81817703130002c49cc85df54cbb9a05305f3d66"
      "8205c6364b899d7ca15702ef6cefbbc240d9f898379911a07a266f1d8df8d80776d2c9d74d1ed964"
      "487e501cc4aecae4f873f1963d4d84a3887a429681a48e8cb01a73b336191e45593cb4b06e741f0e");
  expect_decodes(Coding::sparse_delta, test::train({DType::bf16, 16000, 1e-4}),
                 "0200027b011defb87cd78fbc3ebd0d744bfd2243f7bbd40c1327a67a331f53b75d60030121a19100"
                 "809228c5d5007549b58b921c044dc7cef447ba478c45a7c46cb018b20701008d030179070367013f"
                 "639c118a2307adf7ad8f6368c2878aa1bb6757209c4b8372eb916b7a30a9e41fad0c13a41867c0df"
                 "65ab465933de4fc410a6b2374dd15052408a1a781d5871320a647da9c4c5dc5ebc8d751499d610f1"
                 "8400edb7e87967ecea2174a27e9295c0a4ec870000336ee57ca99c0af4b9cdec148e2f88cebf740e"
                 "b8f233b09241b87d93e86adec02cb86aa9dba50f7ee68ca1d52e809051181657629f01d8d2c24d96"
                 "b6289289e4d564c5d761039938a615611f4a9020828b6724f88827089088442ec614133a55c752b6"
                 "15b5ae231a0419f8e2e32ac2e27af82d1352d28f19ce8583729004d26b18c0418182b0ad4f160fb0"
                 "a08bd5f3a03174a00612a069809282060d6a0a0d6480e15ef89584ab83aa4399280edc84584b6004"
                 "109a888ca58e0524f2a282c9272e0c19cc5d5059cca878e407527296093f2736902e04cb02414aa3"
                 "1d7a22ade464fb6309991a526f52bf8f22c96f328caf9d5883de2c4b07d8289e65b3ac00657790b9"
                 "3c91e634237a6fd7d104ba09459a020632dbbe2193ba2c8a999f25419f23cc339b306e9c84c46399"
                 "743cf84a327f5e7dba14e235252e58ca3b93f3af1b21ebc668c7321e0834e66375046400c49ec481"
                 "19209f49b812c71cdae2c8da512c9e7fcf306ede7198e865a3812d9551191571a99c3445c707574e"
                 "b91b9d183ad961639ef884b12758c534f8bdbd21aa08e12b4a93e4919730edd7ab01e8a47819fa22"
                 "6cdbb9051f0f2be10102f29cc28006dc3c757e71028e460ac31813207033be7593c5f45c4d871d85"
                 "2215f95daa5407680d5cd7672a02c6eb56c75f88e00deec283394cc9c1c78d3d11803bfee1f77c88"
                 "c48dfca906ea269aa0645032a4b1651675d935e851c2b1e23f61381adf6b01e8d66528e0992d3d0f"
                 "d803524a2117590700");
}

TEST(Format, UntypedBytes) {
  expect_decodes(Coding::lz4, without_base(DType::bytes, ruler().next),
                 "83000100020001000e08001304080013030800130508000410000c20001f0620000c0f40000d1f07"
                 "40002c0f80002d1f0880006c0f00015d500400010002");
  expect_decodes(Coding::patch, test::moved_text(500),
                 "1a28b52ffd60f4008500003033226e6577220200e2fc4b95d71410");
  test::Pair pair = test::train({DType::f32, 100, 1e-7});
  pair.shape.dtype = DType::bytes;
  for (Bytes* bytes : {&pair.base, &pair.next})
    *bytes = Bytes(bytes->begin() + 1, bytes->end() - 2);
  expect_decodes(Coding::retyped_delta, pair,
                 "0e0003004d0315d8a5bc4c1487a566be0318a25a1ac9df77e94b000203fff7ff000007033ac27638"
                 "d7751f7546bee87b91baee630e7f25c8c8b9ba9d555d5bafa61d00a76bce4fb7c2912ef48d613111"
                 "af182f09652d0367bb85a1cb0f000000");
}

}  // namespace
}  // namespace ckptfs::codec
