// Preloaded into the real program, to make a local file system fail as others do.
//
//   FAULTS       any of: no_locks nfs invisible stale busy full kill_in_write stop_with_lock
//                not_mine no_names
//   FAULTS_UNDER the folder whose files they affect; for no_names, the host

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

bool has_fault(const char* fault, std::string_view path, std::string_view part = "") {
  const char* faults = std::getenv("FAULTS");
  const char* folder = std::getenv("FAULTS_UNDER");
  return faults != nullptr && folder != nullptr &&
         std::string_view(faults).find(fault) != std::string_view::npos &&
         path.starts_with(folder) && path.find(part) != std::string_view::npos;
}

std::string path_of(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

int failing_with(int reason) {
  errno = reason;
  return -1;
}

template <typename Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(modernize-avoid-variadic-functions)
extern "C" {

int flock(int descriptor, int operation) noexcept {
  const std::string path = path_of(descriptor);
  if (has_fault("no_locks", path)) {
    return failing_with(ENOSYS);
  }
  const int result = real(flock, "flock")(descriptor, operation);
  if (result == 0 && has_fault("stop_with_lock", path)) {
    std::raise(SIGSTOP);
  }
  return result;
}

// SQLite's locks.
int fcntl64(int descriptor, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (command == F_SETLK && has_fault("no_locks", path_of(descriptor))) {
    return failing_with(ENOSYS);
  }
  return real(fcntl64, "fcntl64")(descriptor, command, argument);
}

int statfs(const char* path, struct statfs* status) noexcept {
  const int result = real<int(const char*, struct statfs*)>(nullptr, "statfs")(path, status);
  if (result == 0 && has_fault("nfs", path)) {
    status->f_type = 0x6969;
  }
  return result;
}

int open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  if (has_fault("invisible", path, "/blobs/")) {
    return failing_with(ENOENT);
  }
  if (has_fault("stale", path, "/blobs/")) {
    return failing_with(ESTALE);
  }
  return real(open, "open")(path, flags, mode);
}

int rename(const char* from, const char* to) noexcept {
  return has_fault("busy", to) ? failing_with(EBUSY) : real(rename, "rename")(from, to);
}

int chmod(const char* path, mode_t mode) noexcept {
  return has_fault("not_mine", path) ? failing_with(EPERM) : real(chmod, "chmod")(path, mode);
}

int getaddrinfo(const char* host, const char* port, const addrinfo* wanted, addrinfo** found) {
  while (host != nullptr && has_fault("no_names", host)) {
    pause();
  }
  return real(getaddrinfo, "getaddrinfo")(host, port, wanted, found);
}

ssize_t write(int descriptor, const void* bytes, size_t size) {
  const std::string path = path_of(descriptor);
  if (has_fault("full", path)) {
    return failing_with(ENOSPC);
  }
  if (has_fault("kill_in_write", path, ".tmp")) {
    real(write, "write")(descriptor, bytes, size / 2);
    std::raise(SIGKILL);
  }
  return real(write, "write")(descriptor, bytes, size);
}
}
// NOLINTEND(modernize-avoid-variadic-functions)
