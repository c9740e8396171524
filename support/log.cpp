#include "support/log.hpp"

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>

#include "support/environment.hpp"
#include "support/fork.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

std::atomic<bool> warnings_hidden = false;

bool is_first(const std::string& topic) {
  static std::mutex mutex;
  static std::set<std::string> topics;
  const ForkBarrier barrier;
  const std::scoped_lock lock(mutex);
  return topics.insert(topic).second;
}

}  // namespace

bool debug_enabled() {
  return to_lower(trim(environment_text("OPFORGE_LOG").value_or(""))) == "debug";
}

void write_log(std::string_view level, std::string_view message) {
  const std::string line = formatted("opforge: {}: {}\n", level, message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

void warn_once(const std::string& topic, std::string_view message) {
  if (is_first(topic) && !warnings_hidden) {
    write_log("warning", message);
  } else {
    log_debug("{}", message);
  }
}

void hide_warnings() {
  warnings_hidden = true;
}

}  // namespace opforge::internal
