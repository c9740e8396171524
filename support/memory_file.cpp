#include "support/memory_file.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "support/error.hpp"

namespace opforge::internal {

MemoryFile::MemoryFile(std::string_view bytes) {
  const int descriptor = ::memfd_create("opforge", MFD_CLOEXEC);
  if (descriptor < 0) {
    fail_io("create", "a file in memory");
  }
  file_ = File(descriptor, "a file in memory");
  file_.write(bytes);
}

Path MemoryFile::path() const {
  return formatted("/proc/{}/fd/{}", ::getpid(), file_.descriptor());
}

}  // namespace opforge::internal
