#include "remote/remotes.h"

#include <sys/stat.h>

#include "base/log.h"
#include "remote/read/reference.h"
#include "remote/sync/file_uploader.h"
#include "remote/sync/mirror.h"

namespace ckptfs::remote {

std::unique_ptr<RemoteFiles> Remotes::make(Store& store) {
  return std::make_unique<Remotes>(store);
}

Remotes& Remotes::of(Tree& tree) {
  auto* remotes = dynamic_cast<Remotes*>(tree.store().remote_files());
  if (remotes == nullptr) fail(ENOTSUP, "the store was opened without a way to remotes");
  return *remotes;
}

Remotes::Remotes(Store& store)
    : store_(store),
      cache_(*store.options().os, store.options().read_only ? "" : store.path() + "/cache") {}

void Remotes::push_alone(const std::function<void()>& push, const std::function<void()>& waiting) {
  while (is_pushing_.test_and_set()) {
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const std::shared_ptr<void> pushing(nullptr, [&](void*) { is_pushing_.clear(); });
  push();
}

void Remotes::change_names_alone(const std::function<void()>& work) {
  const Lock lock(names_mutex_);
  work();
}

Remotes::Connection::Connection(Store& store, const std::string& url, FetchCache& cache)
    : remote(address_of(url), cache), reader(store, remote), finder(store, remote, reader) {
  report_mending_to(store, remote);
}

void report_mending_to(Store& store, Remote& remote) {
  remote.on_mended_in_read = [&store](const std::string& url) {
    store.note_repair(
        fmt::format("read {} through its parity; a mount with --push, or `ckptfs verify --repair "
                    "--remote`, writes that back",
                    url));
  };
}

Buffer Remotes::fetch_block(const BlockRecord& block) {
  const std::vector<KnownRemote> remotes = store_.read().known_remotes();
  for (const KnownRemote& known : remotes) {
    try {
      Buffer bytes = known.url.empty() ? Buffer() : connection(known.url).finder.fetch(block);
      if (bytes.size() > 0) return bytes;
    } catch (const Error& error) {
      if (error.code() == ECANCELED) throw;
      log_error(fmt::format("cannot mend from {}: {}", known.url, error.what()));
    }
  }
  return {};
}

Remotes::Connection& Remotes::connection(const std::string& url) {
  const Lock lock(mutex_);
  return connections_.try_emplace(url, store_, url, cache_).first->second;
}

Remote& Remotes::remote_at(const std::string& url) {
  return connection(url).remote;
}

void Remotes::note_local_copy(ByteView reference, const Manifest& manifest) {
  const Reference to = Reference::parse(reference);
  remote::note_local_copy(store_, remote_at(to.url), to.file, manifest);
}

std::vector<std::string> Remotes::past_names(const std::string& folder) {
  const auto mirror = mirror_.lock();
  const auto catalog = *mirror != nullptr ? (*mirror)->catalog() : nullptr;
  return catalog ? catalog->folder().past_names(folder) : std::vector<std::string>();
}

std::vector<PastFile> Remotes::past_files(const std::string& path) {
  const auto mirror = mirror_.lock();
  const auto catalog = *mirror != nullptr ? (*mirror)->catalog() : nullptr;
  std::vector<PastFile> files;
  if (!catalog) return files;
  for (const SharedFolder::Fate& past : catalog->folder().past(path)) {
    const Operation op =
        past.op != nullptr ? *past.op : Operation{.permissions = 0755, .mtime = past.since};
    files.push_back(
        {past.path,
         {.mode = op.mode(),
          .size = op.size + op.target.size(),
          .mtime = op.mtime,
          .target = op.target},
         past.since,
         flaw_for_reader(op),
         op.has_data() ? Reference{(*mirror)->url(), op.file, op.size}.serialize() : Bytes()});
  }
  return files;
}

std::shared_ptr<const FileView> Remotes::open(ByteView reference) {
  const Reference to = Reference::parse(reference);
  try {
    return connection(to.url).reader.open(to.file, to.size);
  } catch (const Error& error) {
    fail_remotely(error);
  }
}

}  // namespace ckptfs::remote
