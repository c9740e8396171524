#include "builder/runtime/placement.hpp"

#include <algorithm>

#include "builder/probe/driver.hpp"
#include "builder/runtime/device_scope.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

int device_of(Stream stream) {
  const Driver& cuda = driver();
  CUcontext context = nullptr;
  cuda.check(cuda.stream_context(stream, &context), "use the stream");
  cuda.check(cuda.push_context(context), "use the stream");
  const int device = current_device().value_or(0);
  cuda.pop_context(&context);
  return device;
}

}  // namespace

std::string PointerName::text() const {
  return suffix == nullptr ? prefix : formatted("{}{}{}", prefix, index, suffix);
}

bool Placement::add(const void* pointer, const PointerName& name) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const auto holds_it = [&](const Allocation& known) { return address - known.start < known.size; };
  if (!inferring_ || pointer == nullptr || std::ranges::any_of(known_, holds_it)) {
    return true;
  }
  unsigned type = 0;
  int device = 0;
  unsigned managed = 0;
  Allocation allocation;
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                           CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, 5> values = {&type, &device, &managed, &allocation.start, &allocation.size};
  const Driver& cuda = driver();
  cuda.check(cuda.pointer_attributes(attributes.size(), attributes.data(), values.data(), address),
             "find a pointer's device");
  // Pinned and managed memory serve any device.
  if (type != CU_MEMORYTYPE_DEVICE || managed != 0) {
    return type != 0;
  }
  if (device_ == infer_device) {
    device_ = device;
    first_ = name;
  } else if (device != device_) {
    fail(ErrorCode::invalid_argument,
         "{} is on device {}, and {} is on device {}. One call uses one device.", first_.text(),
         device_, name.text(), device);
  }
  known_[known_count_++ % known_.size()] = allocation;
  return true;
}

int Placement::device(Stream stream) const {
  if (device_ != infer_device) {
    check_device(device_);
  }
  if (device_count() == 1) {
    return 0;
  }
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    return device_ == infer_device ? current_device().value_or(0) : device_;
  }
  const int streams_device = device_of(stream);
  if (device_ != infer_device && device_ != streams_device) {
    fail(ErrorCode::invalid_argument,
         "{} is on device {}, and the stream is on device {}. One call uses one device.",
         inferring_ ? first_.text() : "the call", device_, streams_device);
  }
  check_device(streams_device);
  return streams_device;
}

}  // namespace opforge::internal
