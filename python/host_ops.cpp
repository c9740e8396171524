#include "opforge/detail/host_ops.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/addresses.hpp"
#include "python/optimizers/batch.hpp"
#include "python/storage_hold.hpp"

namespace opforge::python {
namespace {

/// An address and a size.
using Bytes = std::pair<Address, std::size_t>;

std::span<std::byte> span_of(const Bytes& bytes) {
  return {at<std::byte>(bytes.first), bytes.second};
}

/// `owner` is only there to be kept alive until the transfer is over.
detail::PendingTransfer start(const detail::AsyncIo& queue, nb::handle /*owner*/, bool writes,
                              const Bytes& memory, const std::filesystem::path& path,
                              int descriptor, std::uint64_t offset) {
  const nb::gil_scoped_release released;
  return queue.start({writes, span_of(memory), path, descriptor, offset});
}

void concatenate(Address destination, const std::vector<Bytes>& parts) {
  std::vector<std::span<const std::byte>> spans(parts.size());
  std::ranges::transform(parts, spans.begin(), span_of);
  detail::concatenate(at<std::byte>(destination), spans);
}

}  // namespace

void bind_host_ops(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<detail::PendingTransfer>(module, "PendingTransfer")
      .def("wait", &detail::PendingTransfer::wait, WithoutGil());
  nb::class_<detail::AsyncIo>(module, "AsyncIo")
      .def("__init__",
           [](detail::AsyncIo* queue, std::size_t block_size, std::size_t depth,
              std::size_t threads) { new (queue) detail::AsyncIo({block_size, depth, threads}); })
      .def("start", start, nb::keep_alive<0, 2>());
  module.def(
      "lock_in_memory", [](const Bytes& memory) { detail::lock_in_memory(span_of(memory)); },
      WithoutGil());
  module.def("unlock_in_memory",
             [](const Bytes& memory) { detail::unlock_in_memory(span_of(memory)); });
  module.def("concatenate", concatenate, WithoutGil());
  module.def("bump_version", [](nb::handle tensor) { Version(tensor).bump(); });
  nb::class_<StorageHold>(module, "StorageHold")
      .def(nb::init<nb::object>())
      .def_prop_ro("is_effective", &StorageHold::is_effective);
}

}  // namespace opforge::python
