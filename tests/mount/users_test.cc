// Other users, and machines without a usable /dev/fuse. Staging either takes root.

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "base/error.h"
#include "base/text.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

constexpr uid_t kNobody = 65534;

void require(int result, std::string_view action) {
  if (result != 0) fail_errno(action, "for the test");
}

// Gives this thread and its children mounts of their own, with a /dev that holds only /dev/null.
void enter_private_dev() {
  require(unshare(CLONE_NEWNS), "make a mount namespace");
  require(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  // Our copies of other tests' mounts would keep their stores busy.
  std::ifstream table("/proc/thread-self/mounts");
  Words copies;
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() > 2 && fields[2] == "fuse.ckptfs") copies.emplace_back(fields[1]);
  }
  for (const std::string& copy : copies) umount2(copy.c_str(), MNT_DETACH);
  require(::mount("dev", "/dev", "tmpfs", 0, "mode=755"), "mount a private /dev");
  require(mknod("/dev/null", S_IFCHR, makedev(1, 3)), "make /dev/null");
  require(chmod("/dev/null", 0666), "open up /dev/null");
}

void make_fuse_device(mode_t mode) {
  require(mknod("/dev/fuse", S_IFCHR, makedev(10, 229)), "make /dev/fuse");
  require(chmod("/dev/fuse", mode), "set the mode of /dev/fuse");
}

class UsersTest : public MountTest {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to act as another user";
    MountTest::SetUp();
    // The build may lie in a private folder. The wheel's program needs its libraries beside it.
    if (std::getenv("CKPTFS_PROGRAM") != nullptr) {
      std::filesystem::create_symlink(program(), temp_ / "ckptfs");
    } else {
      std::filesystem::copy_file(program(), temp_ / "ckptfs");
      copy_private_libraries();
    }
    require(chown(temp_.path().c_str(), kNobody, kNobody), "hand over a folder");
  }

  // Those of the conda-forge toolchain lie in root's home folder.
  void copy_private_libraries() const {
    const std::string script = R"(
        mkdir "$1"
        ldd "$0" | sed -En 's|.* => (/.*) \(0x.*|\1|p' | grep -Ev '^(/usr)?/lib' |
          xargs -r -d '\n' cp -t "$1")";
    const Outcome copied = Process({"sh", "-ec", script, program(), temp_ / "lib"}).finish();
    ASSERT_EQ(copied.status, 0) << copied;
  }

  // Runs a shell script in the test's folder, where the program is ./ckptfs.
  Outcome as_nobody(const std::string& script) const {
    const std::string id = std::to_string(kNobody);
    return Process({"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "sh", "-ec",
                    R"(cd "$0"; export LD_LIBRARY_PATH="$0/lib"; )" + script, temp_.path()})
        .finish();
  }

  static void with_private_dev(const std::function<void()>& body) {
    std::async(std::launch::async, [&] {
      enter_private_dev();
      body();
    }).get();
  }
};

TEST_F(UsersTest, AnUnusableDeviceSaysWhatToDo) {
  with_private_dev([&] {
    EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, mount_point_}),
                             {"/dev/fuse", "modprobe fuse", "--device /dev/fuse", "import"}));
    make_fuse_device(0600);
    EXPECT_TRUE(fails_saying(as_nobody("./ckptfs mount store ckpt"), {"chmod 666 /dev/fuse"}));
  });
}

TEST_F(UsersTest, AnOrdinaryUserMountsThroughFusermount) {
  with_private_dev([&] {
    make_fuse_device(0666);
    const Outcome used = as_nobody(R"(
        ./ckptfs mount store ckpt; trap 'fusermount3 -uzq ckpt || true' EXIT
        mkdir ckpt/tag; echo saved >ckpt/tag/file
        (cd ckpt; ../ckptfs unmount .) || echo busy
        ./ckptfs unmount ckpt; ls ckpt
        ./ckptfs mount -f store ckpt & until test -e ckpt/tag; do sleep 0.01; done
        kill -9 $!; wait
        ./ckptfs mount store ckpt; cat ckpt/tag/file; ./ckptfs unmount ckpt)");
    EXPECT_TRUE(fails_saying(used, {"in use", "cleared the stale mount"}, 0));
    EXPECT_EQ(used.out, "busy\nsaved\n");
  });
}

TEST_F(UsersTest, FstabMountsForAnOrdinaryUserWhoCanAlsoRunJobs) {
  with_private_dev([&] {
    make_fuse_device(0666);
    const std::string helper = temp_ / "mount.ckptfs";
    std::filesystem::create_symlink(program(), helper);
    const Outcome mounted = Process({helper, store_, mount_point_, "-o", "setuid=nobody"}).finish();
    ASSERT_EQ(mounted.status, 0) << mounted;
    const Outcome used = as_nobody(R"(
        trap 'fusermount3 -uzq ckpt || true' EXIT
        echo saved >ckpt/file; ./ckptfs unmount ckpt
        ./ckptfs run store ckpt -- cat ckpt/file; ls ckpt)");
    EXPECT_EQ(used.status, 0) << used;
    EXPECT_EQ(used.out, "saved\n");
  });
}

TEST_F(UsersTest, OthersAreKeptOutUnlessAllowed) {
  mount();
  EXPECT_TRUE(fails_saying(as_nobody("ls ckpt"), {"Permission denied"}, 2));
  unmount();
  mount({"--allow-other"});
  write_file(at("open"), bytes_of("open"));
  write_file(at("secret"), bytes_of("secret"));
  require(chmod(mount_point_.c_str(), 0755), "open up the mount");
  require(chmod(at("open").c_str(), 0644), "open up a file");
  EXPECT_EQ(as_nobody("cat ckpt/open ckpt/secret").out, "open");
  EXPECT_TRUE(fails_saying(as_nobody("rm -f ckpt/open"), {"Permission denied"}));
  EXPECT_TRUE(fails_saying(as_nobody("./ckptfs export ckpt/secret out"), {"not yours"}));
}

TEST_F(UsersTest, TheControlSocketChecksItsPeerWhateverItsMode) {
  mount();
  const std::string socket = store_ + "/control.sock";
  EXPECT_EQ(std::filesystem::status(socket).permissions(), std::filesystem::perms(0600));
  require(chmod(store_.c_str(), 0755), "open up the store");
  require(chmod(socket.c_str(), 0666), "open up the socket");
  EXPECT_EQ(as_nobody("./ckptfs status --store store").status, 1);
  EXPECT_NE(text_of(read_file(store_ + "/log")).find("turned away"), std::string::npos);
}

TEST_F(UsersTest, SetgidFoldersPassOnTheirGroupAndWritesClearSetuid) {
  mount({"--allow-other"});
  require(chmod(mount_point_.c_str(), 02777), "make the mount setgid");
  const Outcome made = as_nobody(R"(
      cd ckpt; umask 022; mkdir team; touch team/file; chmod 4755 team/file
      echo x 1<>team/file; stat -c '%a %u %g' team team/file
      chmod 4755 team/file; : >team/file; stat -c '%a %s' team/file
      exec 3>team/new; echo x >&3; chmod 4755 team/new; echo x >&3; stat -c %a team/new)");
  EXPECT_EQ(made.out, "2755 65534 0\n755 65534 0\n755 0\n755\n") << made;
}

}  // namespace
}  // namespace ckptfs::test
