#pragma once

#include <cstdint>

namespace opforge {

/// The type of a tensor's elements. Later releases may add types, of any width, and these keep
/// their values. A function refuses a type that it does not take.
enum class DType : std::uint8_t { fp32, fp16, bf16 };

}  // namespace opforge
