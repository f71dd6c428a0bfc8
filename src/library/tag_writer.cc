#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "library/boundary.h"
#include "library/state.h"

namespace ckptfs {
namespace {

constexpr uint32_t kWrittenFolderMode = S_IFDIR | 0755;
constexpr uint32_t kWrittenFileMode = S_IFREG | 0644;

// A step that fails takes the draft with it, so that no tag is committed with a part missing.
template <typename Step>
void take_writer_step(std::unique_ptr<library::WriterState>& state, const Step& step) {
  library::with_public_errors([&] {
    std::unique_ptr<library::WriterState> taken = std::move(state);
    if (!taken) fail(EINVAL, "this writer has committed, failed or been moved; create a new one");
    step(*taken);
    state = std::move(taken);
  });
}

void end_written_file(library::WriterState& writer) {
  if (writer.file) writer.file->flush();
  writer.file.reset();
  writer.file_size = 0;
}

Ino make_written_file(Tree& tree, Ino directory, std::string_view path) {
  try {
    Ino file = 0;
    tree.edit([&](TreeEdit& edit) {
      const NameAt place{edit.make_folders(directory, parent_path(path)), base_name(path)};
      file = edit.make(place, own_node(kWrittenFileMode));
    });
    return file;
  } catch (const Error& error) {
    fail(error.code(), "cannot begin the file {}: {}", path, error.what());
  }
}

}  // namespace

library::WriterState::WriterState(std::shared_ptr<StoreState> owner, std::string_view name)
    : store(std::move(owner)),
      draft(store->tree, name),
      top(store->tree.make(draft.directory(), draft.name(), own_node(kWrittenFolderMode)).ino) {}

v1::TagWriter::TagWriter(std::unique_ptr<library::WriterState> state) : state_(std::move(state)) {}
v1::TagWriter::TagWriter(TagWriter&& other) noexcept = default;
v1::TagWriter& v1::TagWriter::operator=(TagWriter&& other) noexcept = default;
v1::TagWriter::~TagWriter() = default;

void v1::TagWriter::begin_file(std::string_view name) {
  take_writer_step(state_, [&](library::WriterState& writer) {
    library::check_new_path(name);
    end_written_file(writer);
    Tree& tree = writer.store->tree;
    writer.file = tree.open(make_written_file(tree, writer.top, name), O_WRONLY);
  });
}

void v1::TagWriter::write(const void* data, size_t size) {
  take_writer_step(state_, [&](library::WriterState& writer) {
    if (!writer.file) fail(EINVAL, "call begin_file() before write()");
    for (ByteView rest(static_cast<const uint8_t*>(data), size); !rest.empty();) {
      const ByteView part = rest.first(std::min<size_t>(rest.size(), kMiB));
      writer.file->write(writer.file_size, part);
      writer.file_size += part.size();
      rest = rest.subspan(part.size());
    }
  });
}

void v1::TagWriter::commit() {
  take_writer_step(state_, [](library::WriterState& writer) {
    end_written_file(writer);
    writer.draft.publish();
  });
  state_.reset();
}

}  // namespace ckptfs
