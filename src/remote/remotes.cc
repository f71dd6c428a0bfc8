#include "remote/remotes.h"

#include "store/store.h"

namespace ckptfs::remote {

Bytes Reference::serialize() const {
  WireWriter out;
  out.text(url);
  out.raw(file.bytes);
  out.raw(version.bytes);
  out.number(size);
  return out.take();
}

Reference Reference::parse(ByteView bytes) {
  WireReader in(bytes);
  return {in.text(), Digest::read(in), Digest::read(in), in.number()};
}

std::optional<Reference> Reference::of(Db& db, ContentId content) {
  Rows row = db.query("SELECT remote FROM contents WHERE id = ? AND remote IS NOT NULL", {content});
  return row.next() ? std::optional(parse(row.blob(0))) : std::nullopt;
}

std::unique_ptr<RemoteFiles> Remotes::make(Core& core) {
  return std::make_unique<Remotes>(core);
}

Remotes& Remotes::of(Tree& tree) {
  auto* remotes = dynamic_cast<Remotes*>(tree.store().remote_files.get());
  if (remotes == nullptr) fail(ENOTSUP, "the store was opened without a way to remotes");
  return *remotes;
}

Remotes::Remotes(Core& core)
    : core_(core), cache_(core.os(), core.options.read_only ? "" : core.folder.path() + "/cache") {}

Remotes::Connection::Connection(Core& core, const std::string& url, FetchCache& cache)
    : remote(address_of(url), cache), reader(core, remote) {}

Remotes::Connection& Remotes::connection(const std::string& url) {
  const std::lock_guard lock(mutex_);
  return connections_.try_emplace(url, core_, url, cache_).first->second;
}

Remote& Remotes::remote_at(const std::string& url) {
  return connection(url).remote;
}

std::shared_ptr<const FileView> Remotes::open(ByteView reference) {
  const Reference to = Reference::parse(reference);
  try {
    return connection(to.url).reader.open(to.file, to.version, to.size);
  } catch (const Error& error) {
    fail_remotely(error);
  }
}

}  // namespace ckptfs::remote
