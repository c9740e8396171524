#include "cli/process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <initializer_list>

namespace opforge::internal {
namespace {

std::atomic<const char*> last_words = nullptr;

void end_by(int signal) {
  if (const char* text = last_words; text != nullptr && signal == SIGINT) {
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, text, std::strlen(text));
  }
  std::raise(signal);
  ::_exit(128 + signal);
}

}  // namespace

void set_up_process() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) {
      ::open("/dev/null", O_RDONLY);  // It takes the lowest number, and writes still fail.
    }
  }
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int signal : {SIGINT, SIGTERM}) {
    // A shell starts its background jobs with Ctrl-C ignored.
    if (std::signal(signal, SIG_DFL) == SIG_IGN) {
      std::signal(signal, SIG_IGN);
    } else {
      end_on(signal);
    }
  }
}

void end_on(int signal) {
  struct sigaction action{};
  action.sa_handler = end_by;
  // So that the handler's own signal has its default action, at once.
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_NODEFER);
  ::sigaction(signal, &action, nullptr);
}

void say_on_interrupt(const char* text) {
  last_words = text;
}

}  // namespace opforge::internal
