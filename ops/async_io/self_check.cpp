#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <random>

#include "ops/async_io/queue.hpp"
#include "support/error.hpp"

namespace opforge::internal {

/// The file is in memory, so that the check needs no folder to write in.
void check_async_io(Session& /*session*/, int /*device*/) {
  const File file(::memfd_create("opforge", MFD_CLOEXEC), "a file in memory");
  if (file.descriptor() < 0) {
    fail_io("create", "a file in memory");
  }
  // Several blocks, and a part of a page at each end.
  constexpr std::size_t offset = 1001;
  std::string written(100'003, 0);
  std::minstd_rand generator(written.size());
  std::ranges::generate(written, [&] { return static_cast<char>(generator()); });
  std::string read(written.size(), 0);

  IoQueue queue({.block_size = 2 * io_page_size, .queue_depth = 4, .threads = 2});
  const auto start = [&](bool writes, std::string& text) {
    return queue.start({.writes = writes,
                        .memory = std::as_writable_bytes(std::span(text)),
                        .descriptor = file.descriptor(),
                        .offset = offset});
  };
  for (const auto& request : std::array{start(true, written), start(false, read)}) {
    request->wait();
  }
  if (file.read(offset, written.size() + 1) != written) {
    fail(ErrorCode::wrong_result, "the file does not hold what was written");
  }
  if (read != written) {
    fail(ErrorCode::wrong_result, "what was read is not what the file holds");
  }
}

}  // namespace opforge::internal
