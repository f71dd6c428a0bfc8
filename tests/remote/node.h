#pragma once

#include <gtest/gtest.h>

#include "remote/gc/collect.h"
#include "remote/remotes.h"
#include "remote/sync/pull.h"
#include "remote/sync/push.h"
#include "support/test_store.h"

namespace ckptfs::test {

// Called before each request with its verb and key, from any thread. It may throw or wait.
using RequestHook = std::function<void(std::string_view verb, const std::string& key)>;

// A machine with a store of its own, and a way to a remote in a folder.
class Node : public TestStore {
 public:
  explicit Node(std::string remote_folder);
  Node(std::string remote_folder, SimulatedOs& disk);

  remote::PushReport push(const std::string& top = "");
  remote::PullReport pull(const std::string& top = "");
  HealthReport repair_remote();
  remote::CollectReport collect_remote(const std::vector<std::string>& doomed = {});
  // Frees all that has left the listing.
  remote::CollectReport collect_history();
  // One round of what a mount with --remote does.
  void follow();
  bool has(std::string_view path) { return tree().resolve(path).has_value(); }
  std::string text(std::string_view path) { return std::string(text_of(read(path))); }
  // What reads have fetched since the store was opened.
  uint64_t fetched();

  RequestHook before_request;

 private:
  std::unique_ptr<remote::Remote> connect();
  remote::CollectReport collect_with(const remote::CollectOptions& options);

  std::string url_;
};

class RemoteTest : public testing::Test {
 protected:
  // The paths of the objects in one folder of the remote, the largest first.
  std::vector<std::string> objects_in(std::string_view folder) const;
  // Saves step-N/model.safetensors, with a few values changed since the last, and returns its
  // bytes.
  Bytes train(Node& node, int step);

  TempDir temp_;
  std::string url_ = temp_ / "remote";
  Node first_{url_};
  Node second_{url_};
  std::vector<NamedTensor> weights_{random_weights("a", DType::bf16, {200, 500}, 1),
                                    random_weights("b", DType::f32, {100, 300}, 2)};
};

std::string model_at(int step);

}  // namespace ckptfs::test
