#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <lockstep/core/log.h>

namespace lockstep {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("lockstep", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%v");
    return made;
  }();
  return instance;
}

}  // namespace

void notice(std::string_view message) {
  logger().info("note: {}", message);
}

void warn(std::string_view message) {
  logger().warn("warning: {}", message);
}

void silence_log() {
  logger().set_level(spdlog::level::off);
}

}  // namespace lockstep
