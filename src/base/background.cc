#include "base/background.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace ckptfs {

bool ErrorList::attempt(const std::string& activity, const std::function<void()>& work) {
  try {
    work();
    set(activity, {});
    return true;
  } catch (const std::exception& failure) {
    if (error_from(failure).code() != ECANCELED) {
      set(activity, {fmt::format("{}: {}", activity, failure.what())});
    }
    return false;
  }
}

void ErrorList::set(const std::string& activity, std::vector<std::string> messages) {
  const auto all = by_activity_.lock();
  std::vector<std::string>& listed = (*all)[activity];
  for (const std::string& message : messages) {
    if (std::ranges::count(listed, message) == 0) log_error(message);
  }
  listed = std::move(messages);
}

std::vector<std::string> ErrorList::all() {
  std::vector<std::string> messages;
  const auto all = by_activity_.lock();
  for (const auto& [activity, own] : *all) messages.insert(messages.end(), own.begin(), own.end());
  return messages;
}

void RepeatingTask::start(Time first_pause, std::function<Time()> step) {
  thread_ = std::thread([this, first_pause, step = std::move(step)] {
    for (Time next = first_pause; pause(next, true);) next = step();
  });
}

bool RepeatingTask::pause(Time duration, bool ends_when_woken) {
  const auto deadline = Condition::Clock::now() + std::chrono::nanoseconds(duration);
  Lock lock(mutex_);
  while (!stopping_ && !(ends_when_woken && woken_) && changed_.wait_until(lock, deadline)) {
  }
  if (ends_when_woken) woken_ = false;
  return !stopping_;
}

void RepeatingTask::wake() {
  const Lock lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

bool RepeatingTask::is_stopping() {
  const Lock lock(mutex_);
  return stopping_;
}

void RepeatingTask::request_stop() {
  const Lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void RepeatingTask::stop() {
  request_stop();
  if (thread_.joinable()) thread_.join();
}

}  // namespace ckptfs
