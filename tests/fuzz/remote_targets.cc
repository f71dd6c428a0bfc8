// The input is a record from a remote, before it is compressed.

#include <algorithm>

#include "base/text.h"
#include "fuzz/target.h"
#include "remote/records/catalog.h"
#include "remote/records/file_record.h"
#include "remote/records/format_1.h"
#include "support/files.h"

#include <filesystem>

namespace ckptfs::fuzz {
namespace {

bool check_tag_record(ByteView plain) {
  return is_undamaged([&] {
    const remote::LogRecord log =
        remote::living_entries({{{}, remote::TagRecord::parse(compress_metadata(plain))}});
    require(remote::LogRecord::parse(log.serialize()).operations.size() == log.operations.size(),
            "it can be upgraded");
  });
}

bool check_log_record(ByteView plain) {
  return is_undamaged([&] {
    const auto record = std::make_shared<const remote::LogRecord>(
        remote::LogRecord::parse(compress_metadata(plain)));
    require(remote::LogRecord::parse(record->serialize()).operations == record->operations,
            "it survives being written");
    const remote::Catalog catalog({{{}, record}}, {});
    for (const auto& [path, node] : catalog.folder().nodes()) {
      require(!path.empty() && !path.starts_with('/') && !is_in_draft(path),
              "a path is relative and shown");
      for (const std::string_view name : split(path, '/'))
        require(name != "..", "a path stays inside the tree");
      const auto* parent = catalog.folder().find(parent_path(path));
      require(parent_path(path).empty() || (parent != nullptr && parent->is_folder()),
              "a name lies in a folder");
    }
    for (const auto& [key, op] : catalog.operations())
      catalog.folder().past(catalog.folder().fate_of(key).path);
    catalog.folder().conflicts_under("");
  });
}

std::vector<Bytes> log_seeds() {
  using enum remote::Operation::Kind;
  remote::LogRecord record{.replaces = {remote::Digest::of({})}};
  record.operations = {{1, folder, 1, 1, 0, "a"},      {2, file, 2, 1, 0, "a/b"},
                       {3, file, 3, 2, 0, "a/b"},      {4, link, 4, 1, 0, "c", "a"},
                       {5, rename, 5, 1, 0, "a", "d"}, {6, exchange, 6, 1, 0, "c", "d"},
                       {7, remove, 7, 1, 0, "c"}};
  record.operations[1].size = 1;
  return {decompress_metadata(record.serialize(), kMiB)};
}

bool check_file_record(ByteView plain) {
  return is_undamaged([&] {
    const auto record = remote::FileRecord::parse(compress_metadata(plain));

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
          {"log_record", check_log_record, log_seeds},
          {"file_record", check_file_record, [] { return records_of_format_1("files"); }}};
}

}  // namespace ckptfs::fuzz
