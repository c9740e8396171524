#include "support/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace opforge::internal {
namespace {

// Barriers hold this for reading and fork() for writing. glibc's default prefers readers, which is
// what lets barriers nest.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

std::mutex descriptors_mutex;

/// Never destroyed: a thread may still take a lock during the exit.
std::vector<int>& descriptors() {
  static auto* all = new std::vector<int>;
  return *all;
}

void before_fork() {
  pthread_rwlock_wrlock(&gate);
}

void in_parent() {
  pthread_rwlock_unlock(&gate);
}

void in_child() {
  pthread_rwlock_init(&gate, nullptr);
  for (const int descriptor : descriptors()) {
    ::close(descriptor);
  }
  descriptors().clear();
}

}  // namespace

ForkBarrier::ForkBarrier() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(before_fork, in_parent, in_child); });
  pthread_rwlock_rdlock(&gate);
}

ForkBarrier::~ForkBarrier() {
  pthread_rwlock_unlock(&gate);
}

void close_on_fork(int descriptor) {
  const std::scoped_lock lock(descriptors_mutex);
  descriptors().push_back(descriptor);
}

void keep_on_fork(int descriptor) {
  const std::scoped_lock lock(descriptors_mutex);
  std::erase(descriptors(), descriptor);
}

}  // namespace opforge::internal
