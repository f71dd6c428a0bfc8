// Saves files as a new tag, if any are named, and then lists the store's tags and tensors.
//
//   c++ -std=c++17 example.cc $(pkg-config --cflags --libs ckptfs) -o example
//   ./example STORE [NEW_TAG FILE...]

#include <ckptfs/ckptfs.h>

#include <filesystem>
#include <fstream>
#include <iostream>

namespace ckpt = ckptfs::v1;

namespace {

void save(const ckpt::Store& store, const std::string& tag, const std::vector<std::string>& paths) {
  ckpt::TagWriter writer = store.create_tag(tag);
  std::vector<char> buffer(1 << 20);
  for (const std::string& path : paths) {
    writer.begin_file(std::filesystem::path(path).filename().string());
    std::ifstream in(path, std::ios::binary);
    while (in.read(buffer.data(), buffer.size()).gcount() > 0) {
      writer.write(buffer.data(), in.gcount());
    }
    // Leaving without commit() leaves no tag.
    if (!in.eof()) throw std::runtime_error("cannot read " + path);
  }
  writer.commit();
}

void print(const ckpt::Tensor& tensor) {
  std::cout << "    " << tensor.name() << ' ' << tensor.dtype();
  for (const std::uint64_t extent : tensor.shape()) std::cout << '[' << extent << ']';
  if (tensor.dtype() == "f32" && tensor.size() > 0) {
    float first = 0;
    tensor.read(0, &first, sizeof(first));
    std::cout << " starts with " << first;
  }
  std::cout << '\n';
}

void list(const ckpt::Store& store) {
  for (const ckpt::TagInfo& tag : store.tags()) {
    std::cout << tag.name << (tag.complete ? "\n" : " (incomplete)\n");
    for (const std::string& path : store.files(tag.name)) {
      const ckpt::File file = store.open(path);
      std::cout << "  " << path << ", " << file.size() << " bytes\n";
      for (const ckpt::Tensor& tensor : file.tensors()) print(tensor);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc < 4) {
    std::cerr << "Usage: example STORE [NEW_TAG FILE...]\n";
    return 2;
  }
  try {
    const ckpt::Store store(argv[1], argc > 2 ? ckpt::Access::write : ckpt::Access::read);
    if (argc > 2) save(store, argv[2], {argv + 3, argv + argc});
    list(store);
  } catch (const std::exception& error) {
    std::cerr << "example: " << error.what() << '\n';
    return 1;
  }
}
