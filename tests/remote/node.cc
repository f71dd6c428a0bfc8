#include "remote/node.h"

#include <filesystem>

#include "base/error.h"
#include "remote/sync/mirror.h"
#include "remote/sync/repair.h"

namespace ckptfs::test {
namespace {

class HookedObjects final : public remote::ObjectStore {
 public:
  HookedObjects(const std::string& url, RequestHook hook)
      : inner_(remote::open_object_store({url})), hook_(std::move(hook)) {}

  void put(const std::string& key, ByteView bytes) override { after("put", key).put(key, bytes); }
  Buffer get(const std::string& key, uint64_t limit) override {
    return after("get", key).get(key, limit);
  }
  Buffer get_range(const std::string& key, Range range) override {
    return after("get", key).get_range(key, range);
  }
  std::vector<remote::ObjectInfo> list(const std::string& folder) override {
    return after("list", folder).list(folder);
  }
  void remove(const std::string& key) override { after("remove", key).remove(key); }
  void cancel() override { inner_->cancel(); }
  void resume() override { inner_->resume(); }

 private:
  ObjectStore& after(std::string_view verb, const std::string& key) {
    if (hook_) hook_(verb, key);
    return *inner_;
  }

  std::unique_ptr<ObjectStore> inner_;
  RequestHook hook_;
};

StoreOptions node_options() {
  StoreOptions options = TestStore::quiet_options();
  options.make_remote_files = remote::Remotes::make;
  return options;
}

}  // namespace

Node::Node(std::string remote_folder) : TestStore(node_options()), url_(std::move(remote_folder)) {}

Node::Node(std::string remote_folder, SimulatedOs& disk)
    : TestStore(disk, 3600 * kSecond), url_(std::move(remote_folder)) {
  options().make_remote_files = remote::Remotes::make;
  options().keep = kKeepAll;
  reopen();
}

std::unique_ptr<remote::Remote> Node::connect() {
  return std::make_unique<remote::Remote>(url_,
                                          std::make_unique<HookedObjects>(url_, before_request),
                                          remote::Remotes::of(tree()).cache());
}

remote::PushReport Node::push(const std::string& top) {
  return remote::push(tree(), *connect(), {.top = top});
}

remote::PullReport Node::pull(const std::string& top) {
  return remote::pull(tree(), *connect(), top, {});
}

HealthReport Node::repair_remote() {
  return remote::repair_remote(tree(), *connect(), {});
}

remote::CollectReport Node::collect_remote(const std::vector<std::string>& doomed) {
  return collect_with({.doomed = doomed});
}

remote::CollectReport Node::collect_history() {
  return collect_with({.older_than = 0});
}

remote::CollectReport Node::collect_with(const remote::CollectOptions& options) {
  remote::FetchCache none(Os::real(), "");
  remote::Remote target(url_, std::make_unique<HookedObjects>(url_, before_request), none);
  return remote::collect(target, options);
}

void Node::follow() {
  {
    const remote::Mirror mirror(tree(), url_, false);
  }
  remote::Remotes::of(tree()).remote_at(url_).resume();
}

uint64_t Node::fetched() {
  return remote::Remotes::of(tree()).remote_at(url_).bytes_fetched();
}

std::vector<std::string> RemoteTest::objects_in(std::string_view folder) const {
  std::vector<std::string> paths;
  std::error_code missing;
  for (const auto& entry :
       std::filesystem::directory_iterator(url_ + "/" + std::string(folder), missing)) {
    paths.push_back(entry.path());
  }
  std::ranges::sort(paths, std::greater(),
                    [](const auto& path) { return std::filesystem::file_size(path); });
  return paths;
}

Bytes RemoteTest::train(Node& node, int step) {
  nudge(weights_, 0.002, step);
  node.save(model_at(step), weights_);
  return safetensors_bytes(weights_);
}

std::string model_at(int step) {
  return fmt::format("run/step-{}/model.safetensors", step);
}

}  // namespace ckptfs::test
