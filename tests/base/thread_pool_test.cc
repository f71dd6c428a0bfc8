#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "base/error.h"
#include "support/files.h"

namespace ckptfs {
namespace {

constexpr auto kNormalPriority = ThreadPool::Priority::normal;

TEST(ThreadPool, RunsEveryIndexOnce) {
  for (const unsigned threads : {0U, 1U, 4U}) {
    ThreadPool pool(threads, kNormalPriority);
    for (const size_t count : {0, 1, 3, 1000}) {
      std::vector<int> visits(count);
      pool.for_each(count, [&](size_t index) { ++visits[index]; });
      EXPECT_EQ(visits, std::vector<int>(count, 1));
    }
  }
}

TEST(ThreadPool, RunsAsManyBodiesAtOnceAsItHasThreads) {
  ThreadPool pool(4, kNormalPriority);
  std::latch all_running(4);
  pool.for_each(4, [&](size_t) { all_running.arrive_and_wait(); });
  EXPECT_TRUE(all_running.try_wait());
}

TEST(ThreadPool, LoopsNestWithoutDeadlock) {
  ThreadPool pool(2, kNormalPriority);
  std::atomic<int> calls = 0;
  pool.for_each(20, [&](size_t) { pool.for_each(20, [&](size_t) { ++calls; }); });
  EXPECT_EQ(calls, 400);
}

TEST(ThreadPool, AnExceptionStopsTheLoop) {
  ThreadPool pool(1, kNormalPriority);
  size_t last = 0;
  const auto body = [&](size_t index) {
    last = index;
    if (index == 3) fail(ENOSPC, "full");
  };
  EXPECT_EQ(test::errno_of([&] { pool.for_each(100, body); }), ENOSPC);
  EXPECT_EQ(last, 3U);
}

TEST(ThreadPool, AFailedLoopWaitsForItsRunningBodies) {
  ThreadPool pool(2, kNormalPriority);
  std::latch both_running(2);
  bool finished = false;
  const auto body = [&, caller = std::this_thread::get_id()](size_t) {
    both_running.arrive_and_wait();
    if (std::this_thread::get_id() == caller) fail(EIO, "broken");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    finished = true;
  };
  EXPECT_EQ(test::errno_of([&] { pool.for_each(2, body); }), EIO);
  EXPECT_TRUE(finished);
}

TEST(ThreadPool, DestructionWaitsForARunningTask) {
  std::latch started(1);
  bool finished = false;
  {
    ThreadPool pool(1, kNormalPriority);
    pool.post([&] {
      started.count_down();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      finished = true;
    });
    started.wait();
  }
  EXPECT_TRUE(finished);
}

TEST(ThreadPool, LowPriorityAppliesToItsThreadsAlone) {
  // On Linux, 0 is the calling thread and not the whole process.
  const int before = getpriority(PRIO_PROCESS, 0);
  int in_pool = 0;
  std::latch done(1);
  ThreadPool pool(1, ThreadPool::Priority::low);
  pool.post([&] {
    in_pool = getpriority(PRIO_PROCESS, 0);
    done.count_down();
  });
  done.wait();
  EXPECT_GT(in_pool, 0);
  EXPECT_EQ(getpriority(PRIO_PROCESS, 0), before);
}

}  // namespace
}  // namespace ckptfs
