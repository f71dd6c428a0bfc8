// One end of the control socket is stopped, as by Ctrl-Z, and the other must cope.

#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <list>
#include <thread>

#include "cli/dispatch.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

// A ckptfs command whose number and standard error can be read while it runs.
class ObservedCommand {
 public:
  explicit ObservedCommand(const Words& arguments) : process_(words_for(arguments)) {}

  Process& process() { return process_; }
  std::string pid() const { return text_in("pid"); }
  bool says(const std::string& phrase) const {
    return eventually([&] { return text_in("err").find(phrase) != std::string::npos; });
  }
  bool names(const ObservedCommand& owner) const {
    return says(fmt::format("`kill -CONT {}`", owner.pid()));
  }
  std::string text_in(const std::string& name) const {
    if (!std::filesystem::exists(files_ / name)) return "";
    return std::string(text_of(read_file(files_ / name)));
  }

 private:
  Words words_for(const Words& arguments) const {
    Words words{"sh", "-c", R"(printf $$ >"$0/pid"; exec "$@" 2>"$0/err")", files_.path(),
                program()};
    words.insert(words.end(), arguments.begin(), arguments.end());
    return words;
  }

  TempDir files_;
  Process process_;
};

// Passes everything on, but the first progress report goes to `first_report` instead.
class HookedOutput final : public daemon::Output {
 public:
  HookedOutput(Output& real, std::function<void()> first_report)
      : real_(real), first_report_(std::move(first_report)) {}

  void line(std::string_view text) override { real_.line(text); }
  void note(std::string_view text) override { real_.note(text); }
  void progress(std::string_view label, uint64_t done, uint64_t total) override {
    if (const auto hook = std::exchange(first_report_, nullptr)) return hook();
    real_.progress(label, done, total);
  }

 private:
  Output& real_;
  std::function<void()> first_report_;
};

class StoppedProcessTest : public MountTest {
 protected:
  void wait_until_serving() const {
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(store_ + "/control.sock"); }));
    ASSERT_TRUE(succeeds({"status", mount_point_}));
  }

  // Mounts in this process. `hook` runs inside the first command that reports progress, with the
  // locks that the command holds, and gets the client's output.
  std::unique_ptr<daemon::Owner> mount_with_hook(std::function<void(daemon::Output&)> hook) {
    auto owner = std::make_unique<daemon::Owner>(store_, StoreOptions{.create = true});
    std::filesystem::create_directory(mount_point_);
    owner->mount({.store = store_, .mount_point = mount_point_}, [] {});
    owner->serve([this, hook = std::move(hook)](daemon::Owner& self, ByteView request,
                                                daemon::Output& output) {
      HookedOutput hooked(output, [&] {
        if (armed_.exchange(false)) hook(output);
      });
      return cli::handle_request(self, request, hooked);
    });
    save("first");
    EXPECT_TRUE(succeeds({"sync", mount_point_}));
    armed_ = true;
    return owner;
  }

  void save(const std::string& name) const {
    const Words copy{"sh", "-c", R"(head -c 300000 /dev/urandom >"$0")", at(name)};
    EXPECT_EQ(Process(copy).finish().status, 0);
  }

  std::atomic<bool> armed_ = false;
};

// They take more room than a socket's buffer has.
void send_many_reports(daemon::Output& output) {
  for (int i = 0; i < 250; ++i) {
    output.progress(std::string(kKiB, 'x'), i, 250);
    std::this_thread::sleep_for(std::chrono::milliseconds(21));
  }
}

TEST_F(StoppedProcessTest, CommandsNameAStoppedDaemonAndFinishOnceItResumes) {
  ObservedCommand owner({"mount", "-f", store_, mount_point_});
  wait_until_serving();
  owner.process().signal(SIGSTOP);
  // Each waits in another place: the greeting, statfs(), or the lookup of a name in the mount.
  const std::vector<std::pair<Words, int>> cases{
      {{"status", "--store", store_}, 0},       {{"sync", mount_point_}, 0},
      {{"show", at("never/looked/up")}, 1},     {{"mount", store_, mount_point_}, 1},
      {{"mount", store_, temp_ / "second"}, 1}, {{"mount", "-f", store_, temp_ / "third"}, 1}};
  std::list<ObservedCommand> commands;
  for (const auto& one : cases) commands.emplace_back(one.first);
  for (const ObservedCommand& command : commands) EXPECT_TRUE(command.names(owner));
  owner.process().signal(SIGCONT);
  auto expected = cases.begin();
  for (ObservedCommand& command : commands) {
    EXPECT_EQ(command.process().finish().status, (expected++)->second) << command.text_in("err");
  }

  owner.process().signal(SIGSTOP);
  ObservedCommand unmounting({"unmount", "--store", store_});
  EXPECT_TRUE(unmounting.names(owner));
  owner.process().signal(SIGCONT);
  EXPECT_EQ(unmounting.process().finish().status, 0);
  EXPECT_EQ(owner.process().finish().status, 0);
}

TEST_F(StoppedProcessTest, ADaemonThatStopsMidCommandIsNamed) {
  ObservedCommand owner({"mount", "-f", store_, mount_point_});
  wait_until_serving();
  // The report is larger than a pipe and a socket hold, so the command cannot end while no one
  // reads it.
  for (int i = 0; i < 1500; ++i) write_file(at(fmt::format("tag/{:0200}", i)), {});
  const std::string script = R"("$0" show "$1" 2>"$3" |
      { read -r _; kill -STOP "$2"; cat >/dev/null; })";
  Process client({"sh", "-c", script, program(), at("tag"), owner.pid(), temp_ / "err"});
  EXPECT_TRUE(eventually([&] {
    return std::filesystem::exists(temp_ / "err") &&
           text_of(read_file(temp_ / "err")).find("process " + owner.pid()) != std::string::npos;
  }));
  owner.process().signal(SIGCONT);
  EXPECT_EQ(client.finish().status, 0);
  unmount();
}

TEST_F(StoppedProcessTest, AStoppedOwnerWithoutASocketIsFoundByItsLock) {
  ObservedCommand owner({"mount", "-f", store_, mount_point_});
  wait_until_serving();
  owner.process().signal(SIGSTOP);
  std::filesystem::rename(store_ + "/control.sock", store_ + "/aside");
  ObservedCommand status({"status", "--store", store_});
  EXPECT_TRUE(status.names(owner));
  std::filesystem::rename(store_ + "/aside", store_ + "/control.sock");
  owner.process().signal(SIGCONT);
  EXPECT_EQ(status.process().finish().status, 0);
  unmount();
}

TEST_F(StoppedProcessTest, AStoppedClientDoesNotHoldUpPacking) {
  std::atomic<bool> started = false;
  const auto owner = mount_with_hook([&](daemon::Output& output) {
    started = true;
    send_many_reports(output);
  });
  Process verify({program(), "verify", mount_point_});
  ASSERT_TRUE(eventually([&] { return started.load(); }));
  verify.signal(SIGSTOP);
  save("second");
  // It waits for seconds behind `verify`, and must not blame a daemon that is only busy.
  const Outcome sync = run_ckptfs({"sync", mount_point_});
  EXPECT_EQ(sync.status, 0);
  EXPECT_EQ(sync.err, "");
  EXPECT_EQ(names_in(store_ + "/staging"), Words{});
  verify.signal(SIGCONT);
  const Outcome resumed = verify.finish();
  EXPECT_NE(resumed.out.find("are sound"), std::string::npos) << resumed;
}

TEST_F(StoppedProcessTest, TheDeathOfAStoppedClientCancelsItsCommand) {
  std::atomic<bool> started = false;
  std::atomic<bool> congested = false;
  std::atomic<int> ended_with = 0;
  const auto owner = mount_with_hook([&](daemon::Output& output) {
    started = true;
    send_many_reports(output);
    congested = true;
    ended_with = errno_of([&] { send_many_reports(output); });
  });
  const Process verify({program(), "verify", mount_point_});
  ASSERT_TRUE(eventually([&] { return started.load(); }));
  verify.signal(SIGSTOP);
  EXPECT_TRUE(eventually([&] { return congested.load(); }));
  verify.signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return ended_with == ECANCELED; }));
}

}  // namespace
}  // namespace ckptfs::test
