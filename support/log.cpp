#include "support/log.hpp"

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>

#include "opforge/detail/printable.hpp"
#include "support/environment.hpp"
#include "support/fork.hpp"
#include "support/safe_io.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

std::atomic<bool> warnings_hidden = false;

bool is_first(const std::string& topic) {
  static std::mutex mutex;
  static auto* topics = new std::set<std::string>;  // A thread may still log during the exit.
  const ForkBarrier barrier;
  const std::scoped_lock lock(mutex);
  return topics->insert(topic).second;
}

void write_once(const std::string& topic, std::string_view level, std::string_view message) {
  if (is_first(topic) && !warnings_hidden) {
    write_log(level, message);
  } else {
    log_debug("{}", message);
  }
}

}  // namespace

bool debug_enabled() {
  constexpr const char* variable = "OPFORGE_LOG";
  const auto text = environment_text(variable);
  if (!text) {
    return false;
  }
  const auto enabled = to_lower(*text) == "debug" ? true : parse_flag(*text);
  if (!enabled && is_first(variable) && !warnings_hidden) {
    write_log("warning", formatted("ignoring {}={}: use debug, 1 or 0.", variable, quote(*text)));
  }
  return enabled.value_or(false);
}

void write_log(std::string_view level, std::string_view message) {
  const std::string line = formatted("opforge: {}: {}\n", level, detail::printable(message));
  const QuietWrites quiet;
  std::fwrite(line.data(), 1, line.size(), stderr);
}

void warn_once(const std::string& topic, std::string_view message) {
  write_once(topic, "warning", message);
}

void note_once(const std::string& message) {
  write_once(message, "note", message);
}

void hide_warnings() {
  warnings_hidden = true;
}

}  // namespace opforge::internal
