#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/dist_sink.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>

#include "base/text.h"

namespace ckptfs {
namespace {

constexpr size_t kLogFileBytes = size_t{1} << 20;

// Its list of sinks may be changed while other threads log.
const std::shared_ptr<spdlog::sinks::dist_sink_mt>& log_outlets() {
  static const auto outlets = std::make_shared<spdlog::sinks::dist_sink_mt>(
      std::vector<spdlog::sink_ptr>{std::make_shared<spdlog::sinks::stderr_sink_mt>()});
  return outlets;
}

spdlog::logger& logger() {
  static spdlog::logger instance("ckptfs", log_outlets());
  return instance;
}

}  // namespace

void log_info(std::string_view message) {
  logger().log(spdlog::level::info, printable(message));
}

void log_error(std::string_view message) {
  logger().log(spdlog::level::err, printable(message));
}

void log_to_file(const std::string& path, bool also_to_stderr) {
  try {
    spdlog::file_event_handlers events;
    events.after_open = [](const spdlog::filename_t& /*name*/, std::FILE* stream) {
      fchmod(fileno(stream), S_IRUSR | S_IWUSR);
    };
    auto file = std::make_shared<spdlog::sinks::rotating_file_sink_mt>(path, kLogFileBytes, 1,
                                                                       false, events);
    logger().flush_on(spdlog::level::info);
    std::vector<spdlog::sink_ptr> outlets{std::move(file)};
    if (also_to_stderr) outlets.push_back(std::make_shared<spdlog::sinks::stderr_sink_mt>());
    log_outlets()->set_sinks(std::move(outlets));
  } catch (const spdlog::spdlog_ex& error) {
    // A full or read-only disk must not keep a store from opening.
    log_error(error.what());
  }
}

}  // namespace ckptfs
