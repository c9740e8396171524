#include "cache/key_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/fork.hpp"
#include "support/log.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {
namespace {

std::string signature() {
  return '\0' + own_process_name();
}

}  // namespace

KeyLock::KeyLock(Path path) : path_(std::move(path)) {
  make_folders(path_.parent_path());
  // A forked child would share the lock, and keep it alive after its holder is killed.
  const ForkBarrier barrier;
  try {
    file_ = File::open(path_, O_RDWR | O_CREAT | O_EXCL);
    // Whoever makes the file nearly always gets the lock, and may be stopped the moment it does.
    set_text(signature());
  } catch (const Error&) {
    file_ = File::open(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
  }
  close_on_fork(file_.descriptor());
}

KeyLock::~KeyLock() {
  if (held_ && !has_failure_) {
    set_text("");
  }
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
  Wait wait([this] { return holder(); });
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
    wait.sleep(pause);
    pause = std::min(2 * pause, std::chrono::milliseconds(16));
  }
  held_ = is_linked();
  if (!held_) {
    return Outcome::finished;
  }
  // A holder that was killed may have left its failure behind.
  set_text(signature());
  return Outcome::held;
}

std::string KeyLock::failure() const {
  const std::string left = text();
  return left.starts_with('\0') ? "" : left;
}

void KeyLock::leave_failure(std::string_view message) {
  set_text(message);
  has_failure_ = true;
}

std::string KeyLock::holder() const {
  const std::string left = text();
  return formatted("{}, which holds a lock in {}. If it is stopped, continue it or end it.",
                   left.starts_with('\0') ? left.substr(1, 300) : "another process",
                   path_.parent_path().native());
}

std::string KeyLock::text() const {
  try {
    return file_.read_all(std::uint64_t{1} << 26);
  } catch (const Error&) {
    return "";  // NFS cannot read a file that another node deleted. The waiter tries for itself.
  }
}

void KeyLock::set_text(std::string_view text) const {
  try {
    if (::ftruncate(file_.descriptor(), 0) != 0 || ::lseek(file_.descriptor(), 0, SEEK_SET) != 0) {
      fail_io("empty", path_.native());
    }
    file_.write(text);
  } catch (const Error& error) {
    log_debug("those waiting will not be told: {}", error.what());
  }
}

bool KeyLock::is_linked() const {
  FileStatus ours{};
  const auto named = status_of(path_);
  return named && ::fstat(file_.descriptor(), &ours) == 0 && named->st_ino == ours.st_ino;
}

}  // namespace opforge::internal
