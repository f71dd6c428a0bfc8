#include "remote/node.h"

namespace ckptfs::test {
namespace {

using remote::FileRecord;
using remote::LogRecord;
using remote::Operation;
using ForgedRecords = RemoteTest;

void plant(const std::string& url, const Operation& op) {
  const Bytes bytes = LogRecord{.operations = {op}}.serialize();
  write_file(fmt::format("{}/log/{}.log", url, remote::Digest::of(bytes).hex()), bytes);
}

TEST(LogRecords, RefusePathsThatATreeCannotHold) {
  using namespace std::string_literals;
  for (const std::string& path : {""s, "/etc"s, "a/../b"s, "a//b"s, "a/"s, "."s, "a/.params/b"s,
                                  "a\0b"s, std::string(256, 'n'), ".ckptfs-draft-1"s}) {
    for (const Operation& op :
         {Operation{.key = 1, .path = path},
          {.key = 1, .kind = Operation::Kind::rename, .path = "a", .target = path}}) {
      EXPECT_EQ(errno_of([&] { LogRecord::parse(LogRecord{.operations = {op}}.serialize()); }),
                EBADMSG)
          << path;
    }
  }
  LogRecord record{
      .operations = {{.key = 1, .kind = Operation::Kind::file, .path = "a", .permissions = 06755}}};
  EXPECT_EQ(LogRecord::parse(record.serialize()).operations[0].permissions, 0755U);
  record.operations[0].attributes["security.capability"] = "x";
  EXPECT_EQ(errno_of([&] { LogRecord::parse(record.serialize()); }), EBADMSG);
}

TEST_F(ForgedRecords, CannotDescribeImpossibleBlocks) {
  train(first_, 1);
  train(first_, 2);
  first_.push("run/step-2");
  const FileRecord sound = FileRecord::parse(read_file(objects_in("files").at(0)));
  const std::vector<std::function<void(FileRecord&)>> forgeries{
      [](FileRecord& record) { record.nodes[0].offset = record.objects[0].size; },
      [](FileRecord& record) { record.nodes[0].pack = 9; },
      [](FileRecord& record) { record.nodes[0].extra = 2; },
      [](FileRecord& record) { record.nodes[0].coding = codec::Coding::dense_delta; },
      [](FileRecord& record) { record.manifest.blocks[0] = 0; },
      [](FileRecord& record) { record.manifest.blocks[0] = record.manifest.blocks[1]; },
      [](FileRecord& record) { record.manifest.layout_blocks[0] = 99; },
      [](FileRecord& record) {
        // Each would decode the one before it twice.
        for (BlockRecord node = record.nodes[1]; record.nodes.size() < 40;) {
          node.base = node.extra = record.nodes.size();
          node.id = node.base + 1;
          record.nodes.push_back(node);
        }
      }};
  for (size_t i = 0; i < forgeries.size(); ++i) {
    FileRecord forged = sound;
    forgeries[i](forged);
    EXPECT_EQ(errno_of([&] { FileRecord::parse(forged.serialize()); }), EBADMSG) << i;
  }
}

TEST_F(ForgedRecords, CannotWriteThroughALinkOrPassOneFileForAnother) {
  first_.write("real/a", bytes_of("a"));
  first_.push();
  const auto operations = LogRecord::parse(read_file(objects_in("log").at(0))).operations;
  Operation file = *std::ranges::find(operations, "real/a", &Operation::path);
  plant(url_,
        {.key = 1, .kind = Operation::Kind::link, .time = 1, .path = "link", .target = "real"});
  file.key = 2;
  file.path = "link/b";
  plant(url_, file);
  file.key = 3;
  file.path = "wrong/c";
  file.size = 2;
  plant(url_, file);
  EXPECT_EQ(second_.pull().problems.size(), 1U);
  EXPECT_FALSE(second_.has("wrong"));
  EXPECT_EQ(second_->list(second_.ino("real")).size(), 1U);
}

TEST_F(ForgedRecords, ANewerFormatIsRefusedByName) {
  write_file(url_ + "/ckptfs-remote", bytes_of("ckptfs remote format 3\n"));
  EXPECT_EQ(errno_of([&] { first_.push(); }), ENOTSUP);
  EXPECT_EQ(errno_of([&] { first_.pull(); }), ENOTSUP);
}

}  // namespace
}  // namespace ckptfs::test
