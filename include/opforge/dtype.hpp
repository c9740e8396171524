#pragma once

#include <cstdint>

namespace opforge {

/// The type of a tensor's elements. Later releases may add types.
enum class DType : std::uint8_t { fp32, fp16, bf16 };

}  // namespace opforge
