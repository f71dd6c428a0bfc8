// Commands reach a store the same way whether or not it is mounted.

#include <atomic>
#include <filesystem>

#include "base/error.h"
#include "cli/console.h"
#include "cli/dispatch.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

using CommandsTest = MountTest;

bool prints(const Words& arguments, std::string_view text) {
  return run_ckptfs(arguments).out.find(text) != std::string::npos;
}

TEST(CommandLineTest, EveryCommandHasHelpWithAnExample) {
  for (const cli::Command& command : cli::all_commands()) {
    const std::string name(command.name);
    EXPECT_TRUE(prints({"--help"}, command.summary)) << name;
    EXPECT_TRUE(prints({name, "--help"}, "Examples:\n  ckptfs " + name)) << name;
    const int ways = (command.run_here != nullptr ? 1 : 0) + (command.runs_on_store() ? 1 : 0);
    EXPECT_EQ(ways, command.runs_here_with.empty() ? 1 : 2) << name;
  }
}

TEST(CommandLineTest, HelpIsGroupedByTaskAndIsAlsoACommand) {
  const std::string help = run_ckptfs({"--help"}).out;
  size_t reached = 0;
  for (const char* text : {"\nEveryday use:\n  mount ", "\nLook at checkpoints:\n  log ",
                           "\nMaintain a store:\n  verify "}) {
    reached = help.find(text, reached);
    EXPECT_NE(reached, std::string::npos) << text << help;
  }
  EXPECT_EQ(run_ckptfs({"help"}).out, help);
  for (const cli::Command& command : cli::all_commands()) {
    const std::string name(command.name);
    EXPECT_EQ(run_ckptfs({"help", name}).out, run_ckptfs({name, "--help"}).out);
  }
  EXPECT_TRUE(fails_saying(run_ckptfs({"help", "mnt"}), {"no command mnt"}, 2));
}

TEST(CommandLineTest, WrongUsageExitsWithTwo) {
  EXPECT_TRUE(fails_saying(run_ckptfs({"merge", "a", "b"}), {"--into", "merge --help"}, 2));
  EXPECT_TRUE(fails_saying(run_ckptfs({}), {"--help"}, 2));
  EXPECT_TRUE(fails_saying(run_ckptfs({"mnt"}), {"'mnt' is not a command"}, 2));
  EXPECT_TRUE(fails_saying(run_ckptfs({"export", "tag"}), {"FOLDER", "export --help"}, 2));
  EXPECT_TRUE(fails_saying(run_ckptfs({"unmount"}), {"DIR"}, 2));
  EXPECT_TRUE(
      fails_saying(run_ckptfs({"mount", "--trash", "10", "store", "ckpt"}), {"--trash", "10m"}, 2));
}

TEST(CommandLineTest, ImportAndExportNeedNoMount) {
  const TempDir temp;
  const std::string store = temp / "store";
  write_file(temp / "in/file", bytes_of("text"));
  EXPECT_TRUE(fails_saying(run_ckptfs({"status", "--store", store}), {"not a ckptfs store"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"status", temp / "in"}), {"not inside", "--store"}));
  ASSERT_TRUE(succeeds({"import", temp / "in", "./run/tag/", "--store", store}));
  EXPECT_TRUE(prints({"status", "--store", store, "--json"}, R"("logical_bytes": 4,)"));
  ASSERT_TRUE(succeeds({"export", "run/tag", temp / "out", "--store", store}));
  EXPECT_EQ(text_of(read_file(temp / "out/file")), "text");
  EXPECT_TRUE(fails_saying(run_ckptfs({"export", "../x", temp / "x", "--store", store}),
                           {"inside the store"}));
}

TEST(CommandLineTest, OddNamesAreEscaped) {
  const TempDir temp;
  write_file(temp / "in", {});
  const std::string store = temp / "store";
  EXPECT_TRUE(prints({"import", temp / "in", "a\x1b[2J\xff", "--store", store}, "a\\x1b[2J\\xff"));
  EXPECT_TRUE(prints({"import", temp / "in", "b\"\n\xff", "--store", store, "--json"},
                     R"("destination": "b\"\n\ufffd")"));
}

TEST(CommandLineTest, AClientThatDiesCancelsItsCommand) {
  const TempDir store;
  std::atomic<bool> started = false;
  std::atomic<int> ended_with = 0;
  const auto endless = [&](ByteView, cli::Output& output) {
    started = true;
    ended_with = errno_of([&] {
      eventually([&] {
        output.progress("Working", 0, 1);
        return false;
      });
    });
    return 0;
  };
  const daemon::Server server(store.path(), endless);
  {
    const Process client({program(), "sync", "--store", store.path()});
    ASSERT_TRUE(eventually([&] { return started.load(); }));
  }
  EXPECT_TRUE(eventually([&] { return ended_with == ECANCELED; }));
}

TEST_F(CommandsTest, SyncCoversAFileClosedAnInstantBefore) {
  mount();
  cli::Console console;
  for (int i = 0; i < 20; ++i) {
    write_file(at(std::to_string(i)), random_bytes(300 * kKiB, i));
    cli::run_on_store(store_, cli::command_named("sync"), {}, console);
    ASSERT_EQ(names_in(store_ + "/staging"), Words{}) << i;
  }
}

TEST_F(CommandsTest, AnImportShowsInTheMountAtOnce) {
  mount();
  write_file(temp_ / "in/file", bytes_of("text"));
  ASSERT_FALSE(std::filesystem::exists(at("run/a")));
  const auto before = std::filesystem::last_write_time(mount_point_);
  ASSERT_TRUE(succeeds({"import", temp_ / "in", at("run/a")}));
  EXPECT_GT(std::filesystem::last_write_time(mount_point_), before);
  ASSERT_TRUE(succeeds({"import", temp_ / "in", "run/b", "--store", store_, "--base", "run/a"}));
  EXPECT_EQ(names_in(at("run")), (Words{"a", "b"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"import", temp_ / "in", at("run/a")}), {"already exists"}));

  const std::string script = R"(cd "$1/run" && "$0" export b ../../out && "$0" status)";
  const Outcome relative = Process({"sh", "-c", script, program(), mount_point_}).finish();
  EXPECT_EQ(relative.status, 0) << relative;
  EXPECT_EQ(text_of(read_file(temp_ / "out/file")), "text");
}

TEST_F(CommandsTest, TheDaemonNeverCopiesThroughItsOwnMount) {
  mount();
  write_file(at("tag/file"), {});
  EXPECT_TRUE(fails_saying(run_ckptfs({"import", at("tag"), at("new")}), {"overlaps the mount"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"export", at("tag"), at("new")}), {"overlaps the mount"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"import", temp_.path(), at("new")}), {"overlaps"}));
  EXPECT_EQ(names_in(mount_point_), Words{"tag"});
}

TEST_F(CommandsTest, TheKernelLearnsOfRemovedAndReplacedNames) {
  daemon::Owner owner(store_, {.create = true});
  std::filesystem::create_directory(mount_point_);
  owner.mount({.store = store_, .mount_point = mount_point_}, [] {});
  // Another process uses the mount: this one could not exit while waiting for itself.
  const auto shell = [&](const std::string& script) {
    return Process({"sh", "-c", "cd \"$0\" && " + script, mount_point_}).finish().out;
  };
  ASSERT_EQ(shell("mkdir t && echo old >t/a && echo newer >t/b && cat t/a t/b"), "old\nnewer\n");
  owner.run([](Tree& tree) {
    const Ino folder = tree.resolve("t").value().ino;
    tree.rename(folder, "b", folder, "a", 0);
    return 0;
  });
  EXPECT_EQ(shell("cat t/a t/b"), "newer\n");
}

}  // namespace
}  // namespace ckptfs::test
