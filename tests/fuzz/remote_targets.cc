// The input is a record from a remote, before it is compressed.

#include "base/text.h"
#include "fuzz/target.h"
#include "remote/records/file_record.h"
#include "remote/records/tag_record.h"
#include "support/files.h"

#include <filesystem>

namespace ckptfs::fuzz {
namespace {

bool check_tag_record(ByteView plain) {
  return is_undamaged([&] {
    const auto record = remote::TagRecord::parse(compress_metadata(plain));
    for (const remote::Entry& entry : record.entries) {
      require(!entry.path.empty() && !entry.path.starts_with('/'), "a path is relative");
      for (const std::string_view name : split(entry.path, '/')) {
        require(name != "..", "a path stays inside the tree");
      }
    }
    const Bytes again = record.serialize();
    require(remote::TagRecord::parse(again).serialize() == again, "it survives being written");
  });
}

bool check_file_record(ByteView plain) {
  return is_undamaged([&] {
    const auto record = remote::FileRecord::parse(compress_metadata(plain));
    record.version();
    for (const BlockId id : record.manifest.all_blocks()) {
      for (const BlockRecord& node : record.chain(id)) {
        require(node.offset + node.stored <= record.objects.at(node.pack).size,
                "a payload lies inside its object");
        require(node.extra < node.id, "a node depends only on earlier ones");
      }
    }
  });
}

std::vector<Bytes> records_of_format_1(const std::string& shelf) {
  std::vector<Bytes> records;
  for (const auto& file :
       std::filesystem::directory_iterator(CKPTFS_FIXTURES "/format-1/remote/" + shelf)) {
    records.push_back(decompress_metadata(test::read_file(file.path()), kMiB));
  }
  std::ranges::sort(records);
  return records;
}

}  // namespace

std::vector<Target> remote_targets() {
  return {{"tag_record", check_tag_record, [] { return records_of_format_1("tags"); }},
          {"file_record", check_file_record, [] { return records_of_format_1("files"); }}};
}

}  // namespace ckptfs::fuzz
