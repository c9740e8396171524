#include "support/confinement.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

// Landlock's binary interface. The wheels are built with kernel headers that are older than it.
constexpr long create_ruleset = 444;
constexpr long add_rule = 445;
constexpr long restrict_self = 446;
constexpr int asks_for_version = 1;
constexpr int beneath_a_path = 1;
constexpr std::uint64_t reads_files_and_folders = 0b1100;

struct [[gnu::packed]] PathRule {
  std::uint64_t allowed;
  std::int32_t folder;
};

long landlock_version() {
  return ::syscall(create_ruleset, nullptr, 0, asks_for_version);
}

void lower_limit(int resource, rlim_t most) {
  rlimit limits{};
  if (::getrlimit(resource, &limits) == 0) {
    limits.rlim_cur = std::min(limits.rlim_cur, most);
    ::setrlimit(resource, &limits);
  }
}

}  // namespace

void limit_memory(std::uint64_t bytes) {
  lower_limit(RLIMIT_AS, bytes);
  lower_limit(RLIMIT_CORE, 0);
}

bool has_landlock() {
  return landlock_version() > 0;
}

void confine_to_reading(const Paths& folders) {
  if (!has_landlock()) {
    return;
  }
  // Version 1 knows 13 kinds of access, and the next two each add one.
  const std::uint64_t all = (std::uint64_t{1} << (12 + std::min(landlock_version(), 3L))) - 1;
  const File rules(static_cast<int>(::syscall(create_ruleset, &all, sizeof all, 0)), "Landlock");
  if (rules.descriptor() < 0) {
    fail_io("start", "Landlock");
  }
  for (const Path& path : folders) {
    const File folder(::open(path.c_str(), O_PATH | O_CLOEXEC), path);
    const PathRule rule{reads_files_and_folders, folder.descriptor()};
    if (rule.folder < 0 || ::syscall(add_rule, rules.descriptor(), beneath_a_path, &rule, 0) != 0) {
      fail_io("let a compile read", path.native());
    }
  }
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::syscall(restrict_self, rules.descriptor(), 0) != 0) {
    fail_io("apply", "Landlock");
  }
}

}  // namespace opforge::internal
