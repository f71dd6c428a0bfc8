// Three stores that share a remote, against one folder in which the same things were done.

#include <fcntl.h>

#include <random>
#include <sstream>

#include "base/subpath.h"
#include "base/text.h"
#include "remote/node.h"

namespace ckptfs::test {
namespace {

// By path: "folder", or a file's mode and bytes, or a link's target.
using Listing = std::map<std::string, std::string>;

Listing listing_of(Node& node) {
  std::vector<std::pair<std::string, Inode>> inodes;
  node->store().read().walk(kRootIno, [&](const std::string& path, const Inode& inode) {
    inodes.emplace_back(path, inode);
  });
  Listing listing;
  for (const auto& [path, inode] : inodes) {
    listing[path] = S_ISDIR(inode.mode) ? "folder"
                    : S_ISLNK(inode.mode)
                        ? "-> " + inode.target
                        : fmt::format("{:o} {}", inode.mode & 0777, node.text(path));
  }
  return listing;
}

// A file that came and went between two pushes leaves no trace, not even the folder made for it.
Listing without_empty_folders(Listing listing) {
  const Listing all = listing;
  std::erase_if(listing, [&](const auto& entry) {
    return std::ranges::none_of(all, [&](const auto& other) {
      return other.second != "folder" && path_below(entry.first, other.first);
    });
  });
  return listing;
}

std::string differences(Listing found, Listing expected) {
  Listing both = found;
  both.insert(expected.begin(), expected.end());
  std::string text;
  for (const auto& [path, entry] : both) {
    if (found[path] != expected[path])
      text += fmt::format("{} is '{}', not '{}'. ", path, found[path], expected[path]);
  }
  return text;
}

class Cluster {
 public:
  explicit Cluster(uint64_t seed) : random_(seed) {
    for (Machine& machine : machines_) {
      machine.disk = std::make_unique<SimulatedOs>();
      machine.node.emplace(url_, *machine.disk);
    }
    machines_[0].node->push();
  }

  void step() {
    const size_t number = random_() % machines_.size();
    Machine& machine = machines_[number];
    story += fmt::format("\n{}: ", number);
    pass_time();
    const uint64_t choice = random_() % 20;
    if (choice < 14) return change(*machine.node, choice);
    if (choice < 18) return sync(machine, choice % 2 == 0);
    story += choice == 18 ? "push a part" : "pull";
    const std::string top = folder();
    errno_of([&] { choice == 18 ? void(machine.node->push(top)) : pull(*machine.node); });
  }

  void settle_and_compare() {
    for (int round = 0; round < 2; ++round) {
      for (Machine& machine : machines_) {
        pass_time();
        ASSERT_TRUE(machine.node->push().failed.empty());
      }
      for (Machine& machine : machines_) machine.node->follow();
    }
    Node fresh(url_);
    fresh.follow();
    const Listing shown = listing_of(fresh);
    ASSERT_EQ(differences(without_empty_folders(shown), without_empty_folders(plain_)), "")
        << story;
    for (Machine& machine : machines_) {
      ASSERT_EQ(differences(listing_of(*machine.node), shown), "")
          << "on " << &machine - machines_.data() << story;
    }
    story += "\nsettled";
  }

  void collect_history() { machines_[0].node->collect_history(); }

  std::string story;

 private:
  struct Machine {
    std::unique_ptr<SimulatedOs> disk;
    std::optional<Node> node;
  };

  // The machines' clocks agree to well within the time between two steps.
  void pass_time() {
    now_ += kSecond;
    for (Machine& machine : machines_) machine.disk->advance(now_ - machine.disk->now());
  }

  std::string pick(const std::vector<std::string>& names) {
    return names[random_() % names.size()];
  }
  std::string folder() {
    return pick({"step-1", "step-2", "last", "last.tmp", "run", "run/step-1", "run/last"});
  }
  std::string file() {
    return join_path(random_() % 6 == 0 ? "" : folder(), pick({"rank0.pt", "rank1.pt", "notes"}));
  }

  void plain_put(const std::string& path, const std::string& entry) {
    plain_[path] = entry;
    for (auto above = parent_path(path); !above.empty(); above = parent_path(above))
      plain_[std::string(above)] = "folder";
  }

  void plain_move(const std::string& from, const std::string& to) {
    for (const auto& [path, entry] : Listing(plain_)) {
      const auto rest = path_below(from, path);
      if (rest) plain_.erase(path);
      if (rest && !to.empty()) plain_put(join_path(to, *rest), entry);
    }
  }

  // A node acts on what it sees, which may be old. It does only what a shared folder would allow.
  void change(Node& node, uint64_t choice) {
    const std::string path = choice < 10 ? file() : folder();
    const std::string other = choice < 10 ? file() : folder();
    const std::string text = std::to_string(++versions_) + ";";
    const std::optional<Inode> here = node->resolve(path);
    if (choice < 6) {
      story += fmt::format("write {} {}", path, text);
      if (here && S_ISLNK(here->mode)) node.remove(path);
      node.write(path, bytes_of(text));
      plain_put(path, fmt::format("{:o} {}", node->resolve(path)->mode & 0777, text));
    } else if (here && (choice == 6 || choice == 10)) {
      story += "remove " + path;
      node.remove(path);
      plain_move(path, "");
    } else if (choice == 7) {
      edit_in_place(node, path, text);
    } else if (here && plain_.contains(path) && !path_below(path, other) &&
               (choice < 10 || (!node.has(other) && !plain_.contains(other)))) {
      // Renaming a fresh file over another counts as writing that one, which differs only if
      // another node has written under the first name unseen.
      if (choice < 10 && node.has(other) && listing_of(node).at(path) != plain_.at(path)) return;
      if (choice < 10 && node.has(other) && !is_only_writer(node, path)) return;
      story += fmt::format("rename {} {}", path, other);
      node.make_directories(parent_path(other));
      node.rename(path, other);
      plain_move(path, other);
    }
  }

  bool is_only_writer(Node& node, const std::string& path) {
    return node->store().read().puts_of(node.ino(path)).at(0).holder != 0;
  }

  void edit_in_place(Node& node, const std::string& path, const std::string& text) {
    if (!node.has(path) && !plain_.contains(path)) {
      story += fmt::format("link {} {}", path, text);
      node->make(node.make_directories(parent_path(path)), base_name(path),
                 {.mode = S_IFLNK | 0777, .target = text});
      return plain_put(path, "-> " + text);
    }
    if (!node.has(path) || plain_[path] != listing_of(node).at(path) ||
        plain_[path].starts_with("->")) {
      if (plain_.contains(path) && plain_[path].empty()) plain_.erase(path);
      return;
    }
    if (random_() % 2 == 0) {
      story += "chmod " + path;
      node->change(node.ino(path), {.mode = node->resolve(path)->mode ^ 0010});
    } else {
      story += fmt::format("append {} {}", path, text);
      node.open(path, O_WRONLY)->write(node->resolve(path)->size, bytes_of(text));
    }
    plain_[path] = listing_of(node).at(path);
  }

  // Pulling also brings back what was deleted here and not yet there, which no folder would.
  static void pull(Node& node) {
    node.push();
    node.pull();
  }

  // It may meet an outage at any request, or be killed at any change of its disk.
  void sync(Machine& machine, bool pushes) {
    const uint64_t trouble = random_() % 4;
    std::atomic<int> left = static_cast<int>(random_() % 12);
    story +=
        fmt::format("{} with trouble {} at {}", pushes ? "push" : "follow", trouble, left.load());
    std::unique_ptr<SimulatedOs> killed;
    machine.node->before_request = [&](std::string_view, const std::string& key) {
      if (trouble == 0 && !key.starts_with("locks") && --left < 0)
        fail(EREMOTEIO, "the network is down");
    };
    machine.disk->before_change = [&](const std::string& operation) {
      if (trouble == 1 && operation.find("/cache") == operation.npos && --left == 0)
        killed = machine.disk->after(SimulatedOs::Crash::process_killed, 0);
    };
    const int error =
        errno_of([&] { pushes ? void(machine.node->push()) : machine.node->follow(); });
    EXPECT_TRUE(error == 0 || (trouble == 0 && error == EREMOTEIO)) << error << story;
    machine.disk->before_change = nullptr;
    machine.node->before_request = nullptr;
    if (!killed) return;
    machine.node.reset();
    machine.disk = std::move(killed);
    machine.node.emplace(url_, *machine.disk);
  }

  TempDir temp_;
  const std::string url_ = temp_ / "remote";
  std::mt19937_64 random_;
  std::array<Machine, 3> machines_;
  Listing plain_;
  Time now_ = 1'700'000'100 * kSecond;
  int versions_ = 0;
};

TEST(Replica, ThreeStoresEndUpAsOneSharedFolderWould) {
  // To look further, or at one seed: CKPTFS_MODEL_SEEDS="FIRST LAST".
  const char* wanted = getenv("CKPTFS_MODEL_SEEDS");
  uint64_t first = 1;
  uint64_t last = 40 / kSweepStride;
  if (wanted != nullptr) std::istringstream(wanted) >> first >> last;
  for (uint64_t seed = first; seed <= last && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(seed);
    for (int round = 0; round < 3 && !HasFailure(); ++round) {
      for (int step = 0; step < 40; ++step) cluster.step();
      cluster.settle_and_compare();
      if (round == 1) cluster.collect_history();
    }
  }
}

}  // namespace
}  // namespace ckptfs::test
