#include "cache/key_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "support/error.hpp"
#include "support/fork.hpp"
#include "support/log.hpp"

namespace opforge::internal {

KeyLock::KeyLock(Path path) : path_(std::move(path)) {
  make_folders(path_.parent_path());
  // A forked child would share the lock, and keep it alive after its holder is killed.
  const ForkBarrier barrier;
  file_ = File::open(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
  close_on_fork(file_.descriptor());
}

KeyLock::~KeyLock() {
  if (held_) {
    remove_file(path_);
  }
  const ForkBarrier barrier;
  keep_on_fork(file_.descriptor());
  file_ = File();
}

KeyLock::Outcome KeyLock::wait(std::chrono::steady_clock::time_point deadline) {
  // flock cannot time out, and a signal to interrupt it is not a library's to use. So it is polled.
  std::chrono::milliseconds pause(1);
  while (::flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == ESTALE) {
      return Outcome::finished;
    }
    if (errno != EWOULDBLOCK && errno != EINTR) {
      fail_io("lock", path_.native());
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      return Outcome::timed_out;
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, std::chrono::milliseconds(16));
  }
  held_ = is_linked();
  if (!held_) {
    return Outcome::finished;
  }
  // A holder that was killed may have left its failure behind.
  if (::ftruncate(file_.descriptor(), 0) != 0) {
    fail_io("empty", path_.native());
  }
  return Outcome::held;
}

std::string KeyLock::failure() const {
  try {
    return file_.read_all(std::uint64_t{1} << 26);
  } catch (const Error&) {
    return "";  // NFS cannot read a file that another node deleted. The waiter tries for itself.
  }
}

void KeyLock::leave_failure(std::string_view message) const {
  try {
    file_.write(message);
  } catch (const Error& error) {
    log_debug("those waiting will compile for themselves: {}", error.what());
  }
}

bool KeyLock::is_linked() const {
  FileStatus ours{};
  const auto named = status_of(path_);
  return named && ::fstat(file_.descriptor(), &ours) == 0 && named->st_ino == ours.st_ino;
}

}  // namespace opforge::internal
