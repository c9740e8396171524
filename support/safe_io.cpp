#include "support/safe_io.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <ctime>
#include <initializer_list>

namespace opforge::internal {

int above_standard_streams(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) {
    return descriptor;
  }
  const int moved = ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(descriptor);
  return moved;
}

QuietWrites::QuietWrites() {
  sigemptyset(&held_);
  sigaddset(&held_, SIGPIPE);
  sigaddset(&held_, SIGXFSZ);
  sigset_t before{};
  ::pthread_sigmask(SIG_BLOCK, &held_, &before);
  for (const int signal : {SIGPIPE, SIGXFSZ}) {
    if (sigismember(&before, signal) == 1) {
      sigdelset(&held_, signal);
    }
  }
}

QuietWrites::~QuietWrites() {
  const timespec at_once{};
  while (::sigtimedwait(&held_, nullptr, &at_once) > 0) {
  }
  ::pthread_sigmask(SIG_UNBLOCK, &held_, nullptr);
}

}  // namespace opforge::internal
