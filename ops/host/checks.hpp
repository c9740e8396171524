#pragma once

#include <cstdint>
#include <span>

#include "builder/runtime/placement.hpp"
#include "opforge/dtype.hpp"
#include "support/error.hpp"

namespace opforge::internal {

/// One of the arrays of `tensors[index]`.
struct TensorArray {
  const void* data;
  /// What follows the index in a message: `].grad`.
  const char* name;
  std::size_t element_size;
  bool optional = false;
};

/// The checks that launchers share. Each throws `invalid_argument`, naming the op and the argument.
class Checks {
 public:
  /// Where a tensor's arrays may start.
  enum class Start : std::uint8_t { aligned, anywhere };

  constexpr explicit Checks(const char* op, Start start = Start::aligned)
      : op_(op), start_(start) {}

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<const Args&...> pattern,
                           const Args&... arguments) const {
    fail(ErrorCode::invalid_argument, "{}: {}", op_, formatted<Args...>(pattern, arguments...));
  }

  void non_negative(const char* name, double value) const;
  /// A schedule that ends at 0 may pass it by a rounding error, which is allowed.
  void learning_rate(double value) const;
  void positive(const char* name, double value) const;
  void beta(const char* name, double value) const;
  void between(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) const;
  /// Null passes.
  void aligned(const PointerName& name, const void* pointer, std::size_t alignment) const;

  /// It is one of `compute_dtypes`.
  void dtype(const PointerName& name, DType value) const;
  void dtype(std::size_t index, DType value) const;
  void step(std::size_t index, std::int64_t value) const;
  /// The count is in range, and the arrays are present and apart, and start where they may.
  void arrays(std::size_t index, std::int64_t count, std::span<const TensorArray> arrays) const;

  /// Adds pointers to `placement`, and refuses those that no GPU can reach.
  void on_gpu(Placement& placement, const PointerName& name, const void* pointer) const;
  void on_gpu(Placement& placement, std::size_t index, std::int64_t count,
              std::span<const TensorArray> arrays) const;
  /// It is aligned and on a GPU. Null passes unless it is `required`.
  void memory(Placement& placement, const PointerName& name, const void* pointer,
              std::size_t alignment, bool required) const;

 private:
  const char* op_;
  Start start_;
};

/// Whether work queued on the stream is being captured into a CUDA graph.
bool is_capturing(Stream stream);

}  // namespace opforge::internal
