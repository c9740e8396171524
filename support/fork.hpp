#pragma once

namespace opforge::internal {

/// While one exists, a fork() in another thread waits. It guards short stretches that hold what a
/// child must not inherit, such as a locked mutex or an SQLite connection. Barriers nest, and never
/// wait for each other.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();
};

/// Has every forked child close `descriptor`, until `keep_on_fork` undoes that. Call both under
/// the same barrier as the open and the close.
void close_on_fork(int descriptor);
void keep_on_fork(int descriptor);

}  // namespace opforge::internal
