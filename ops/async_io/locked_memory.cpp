#include "ops/async_io/locked_memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "support/log.hpp"

namespace opforge::internal {

void lock_pages(std::span<std::byte> memory) {
  if (::mlock(memory.data(), memory.size()) == 0) {
    return;
  }
  const std::string reason = std::generic_category().message(errno);
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  warn_once("memlock",
            formatted("cannot lock a buffer of {} bytes in memory: {}. It works all the same, but "
                      "may be swapped out.{}",
                      memory.size(), reason,
                      limit.rlim_cur == RLIM_INFINITY
                          ? ""
                          : formatted(" The limit is {} bytes; raise it with `ulimit -l`, or with "
                                      "Docker's `--ulimit memlock=-1`.",
                                      limit.rlim_cur)));
}

void unlock_pages(std::span<std::byte> memory) {
  ::munlock(memory.data(), memory.size());
}

}  // namespace opforge::internal
