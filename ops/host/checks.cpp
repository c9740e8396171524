#include "ops/host/checks.hpp"

#include <limits>

#include "builder/probe/driver.hpp"
#include "ops/host/dtypes.hpp"

namespace opforge::internal {
namespace {

/// One launch must be able to hold all of a tensor's tiles.
constexpr std::int64_t largest_count = std::int64_t{1} << 40;

}  // namespace

// Each test of a number is one that a NaN fails.

void Checks::learning_rate(double value) const {
  constexpr double rounding = 1e-12;
  non_negative("learning_rate", value < 0 && value > -rounding ? 0 : value);
}

void Checks::non_negative(const char* name, double value) const {
  const bool valid = value >= 0 && value <= std::numeric_limits<float>::max();
  if (!valid) {
    refuse("{} is {}, and must be finite and at least 0", name, value);
  }
}

void Checks::positive(const char* name, double value) const {
  const bool valid = value > 0;
  if (!valid) {
    refuse("{} is {}, and must be above 0", name, value);
  }
}

void Checks::beta(const char* name, double value) const {
  const bool valid = value >= 0 && value < 1;
  if (!valid) {
    refuse("{} is {}, and must be at least 0 and below 1", name, value);
  }
}

void Checks::between(const char* name, std::int64_t value, std::int64_t least,
                     std::int64_t most) const {
  if (value < least || value > most) {
    refuse("{} is {}, and must be from {} to {}", name, value, least, most);
  }
}

void Checks::aligned(const PointerName& name, const void* pointer, std::size_t alignment) const {
  if ((address_of(pointer) & (alignment - 1)) != 0) {
    refuse("{} is not aligned to {} bytes", name.text(), alignment);
  }
}

void Checks::dtype(const PointerName& name, DType value) const {
  if (!is_compute_dtype(value)) {
    refuse("{} is not fp32, fp16 or bf16: it is {}", name.text(), dtype_text(value));
  }
}

void Checks::dtype(std::size_t index, DType value) const {
  dtype({"tensors[", index, "].dtype"}, value);
}

void Checks::step(std::size_t index, std::int64_t value) const {
  if (value < 1) {
    refuse("tensors[{}].step is {}, and steps count from 1", index, value);
  }
}

void Checks::arrays(std::size_t index, std::int64_t count,
                    std::span<const TensorArray> arrays) const {
  if (count < 0 || count > largest_count) {
    refuse("tensors[{}].count is {}, and must be from 0 to {}", index, count, largest_count);
  }
  // This runs for each of thousands of tensors at every step, so the usual case makes no call.
  for (std::size_t at = 0; count > 0 && at < arrays.size(); ++at) {
    const TensorArray& array = arrays[at];
    const auto start = address_of(array.data);
    if (start == 0) {
      if (array.optional) {
        continue;
      }
      refuse("tensors[{}{} is null", index, array.name);
    }
    if ((start & (array.element_size - 1)) != 0 && start_ == Start::aligned) [[unlikely]] {
      aligned({"tensors[", index, array.name}, array.data, array.element_size);
    }
    for (const TensorArray& other : arrays.first(at)) {
      // Where the allocator put two arrays is random, so their order must not decide a branch.
      const std::uintptr_t other_size = other.data != nullptr ? count * other.element_size : 0;
      if (start - address_of(other.data) < other_size ||
          address_of(other.data) - start < count * array.element_size) [[unlikely]] {
        refuse("tensors[{0}{1} overlaps tensors[{0}{2}", index, array.name, other.name);
      }
    }
  }
}

void Checks::on_gpu(Placement& placement, const PointerName& name, const void* pointer) const {
  if (!placement.add(pointer, name)) {
    refuse("{} is not in GPU memory", name.text());
  }
}

void Checks::on_gpu(Placement& placement, std::size_t index, std::int64_t count,
                    std::span<const TensorArray> arrays) const {
  for (const TensorArray& array : arrays.first(count > 0 ? arrays.size() : 0)) {
    on_gpu(placement, {"tensors[", index, array.name}, array.data);
  }
}

void Checks::memory(Placement& placement, const PointerName& name, const void* pointer,
                    std::size_t alignment, bool required) const {
  if (pointer == nullptr && required) {
    refuse("{} is null", name.text());
  }
  aligned(name, pointer, alignment);
  on_gpu(placement, name, pointer);
}

bool is_capturing(Stream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream != nullptr) {
    driver().check(driver().stream_is_capturing(stream, &capture), "use the stream");
  }
  return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace opforge::internal
