#include "ops/transformer/kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/host/dtypes.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

using transformer::most_partials;
using transformer::vector_size;
constexpr int warp_threads = 32;

/// All its blocks are on the GPU at once.
Dim3 grid_by_columns(std::int64_t rows, std::int64_t width, int multiprocessors) {
  const std::int64_t across = pieces(width, warp_threads * vector_size);
  const int together =
      transformer::column_blocks_together * std::min(multiprocessors, most_partials);
  return {across,
          std::min({pieces(rows, transformer::column_warps),
                    std::max<std::int64_t>(together / across, 1), std::int64_t{most_partials}})};
}

/// 0 if the registers hold the sums of the norm's backward pass, or shared memory cannot.
std::size_t shared_bytes_for_sums(const LoadedKernel& kernel, std::int64_t width) {
  if (norm_vectors_for(width) == 1 || kernel.artifact().target.sm < 80) {
    return 0;
  }
  constexpr std::size_t kernels_own = 1024;
  const std::size_t bytes = transformer::norm_sums * width * sizeof(float);
  return bytes + kernels_own <= shared_bytes_of(kernel.device()) ? bytes : 0;
}

}  // namespace

std::size_t norm_partials_for(std::int64_t rows, std::int64_t width) {
  return transformer::norm_sums * std::min<std::int64_t>(rows, most_partials) * width;
}

std::size_t column_partials_for(std::int64_t rows, std::int64_t width) {
  return grid_by_columns(rows, width, most_partials).y * width;
}

LayerKernels::LayerKernels(Module& module, DType dtype, int vectors) {
  const char* type = info_of(dtype).name;
  add_and_normalize = module.kernel(formatted("add_and_normalize<{}, {}>", type, vectors));
  normalize_backward = module.kernel(formatted("normalize_backward<{}, {}>", type, vectors));
  gelu = module.kernel(formatted("gelu<{}>", type));
  gelu_backward = module.kernel(formatted("gelu_backward<{}>", type));
  dropout_backward = module.kernel(formatted("dropout_backward<{}>", type));
  finish_sums = module.kernel(formatted("finish_sums<{}>", type));
}

int norm_vectors_for(std::int64_t hidden) {
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(pieces(hidden, transformer::norm_threads * vector_size)));
}

KernelQueue::KernelQueue(const LayerKernels& kernels, const LayerShape& shape,
                         const LayerOptions& options, int device)
    : kernels_(kernels),
      shape_(shape),
      options_(options),
      device_(device),
      multiprocessors_(multiprocessors_of(device)),
      rows_(shape.batch * shape.length) {}

transformer::Dropout KernelQueue::dropout(Branch branch) const {
  const bool is_spared = branch == Branch::attention && options_.keep_attention_output;
  const double share = is_spared ? 0 : options_.hidden_dropout;
  return {.seed = share > 0
                      ? reinterpret_cast<const unsigned long long*>(options_.attention.device_seed)
                      : nullptr,
          .site = static_cast<unsigned>(branch),
          .threshold = static_cast<unsigned>(std::lround(share * 0x10000)),
          .factor = static_cast<float>(1 / (1 - share))};
}

Launch KernelQueue::norm_launch(int most_blocks) const {
  const std::int64_t across =
      pieces(shape_.hidden, norm_vectors_for(shape_.hidden) * vector_size * warp_threads) *
      warp_threads;
  const std::int64_t down = transformer::norm_threads / across;
  return {.grid = std::min<std::int64_t>(pieces(rows_, down), most_blocks),
          .block = {across, down},
          .stream = options_.attention.stream};
}

void KernelQueue::add_and_normalize(transformer::NormArguments arguments) const {
  arguments.rows = rows_;
  arguments.width = static_cast<int>(shape_.hidden);
  arguments.epsilon = static_cast<float>(options_.epsilon);
  kernels_.add_and_normalize->on(device_).launch(norm_launch(2 * multiprocessors_), arguments);
}

void KernelQueue::gelu(void* output, const void* input) const {
  constexpr int per_block = transformer::gelu_threads * transformer::gelu_vectors * vector_size;
  kernels_.gelu->on(device_).launch(
      {.grid = pieces(rows_ * shape_.intermediate, per_block),
       .block = transformer::gelu_threads,
       .stream = options_.attention.stream},
      transformer::PointwiseArguments{.input = input,
                                      .output = output,
                                      .rows = rows_,
                                      .width = static_cast<int>(shape_.intermediate),
                                      .exact_gelu = options_.exact_gelu});
}

float* KernelQueue::add_sums(void* result, std::int64_t count, int width) {
  sums_.sums[sum_count_++] = {free_partials_, result, static_cast<int>(count), width};
  return std::exchange(free_partials_, free_partials_ + count * width);
}

void KernelQueue::normalize_backward(transformer::NormBackwardArguments arguments,
                                     const std::array<void*, 3>& of_vectors) {
  Launch launch = norm_launch(std::min(multiprocessors_, most_partials));
  arguments.rows = rows_;
  arguments.width = static_cast<int>(shape_.hidden);
  for (std::size_t which = 0; which < of_vectors.size(); ++which) {
    if (of_vectors[which] != nullptr) {
      arguments.partials[which] = add_sums(of_vectors[which], launch.grid.x, arguments.width);
    }
  }
  const LoadedKernel& kernel = kernels_.normalize_backward->on(device_);
  launch.shared_bytes = shared_bytes_for_sums(kernel, shape_.hidden);
  arguments.sums_in_shared_memory = launch.shared_bytes > 0;
  kernel.launch(launch, arguments);
}

void KernelQueue::launch_by_columns(LazyKernel& kernel, transformer::PointwiseArguments arguments,
                                    void* of_bias) {
  const Dim3 grid = grid_by_columns(rows_, arguments.width, multiprocessors_);
  arguments.rows = rows_;
  arguments.partials = add_sums(of_bias, grid.y, arguments.width);
  kernel.on(device_).launch({.grid = grid,
                             .block = {warp_threads, transformer::column_warps},
                             .stream = options_.attention.stream},
                            arguments);
}

void KernelQueue::gelu_backward(void* gradient, const void* input, void* of_bias) {
  launch_by_columns(*kernels_.gelu_backward,
                    {.gradient = gradient,
                     .input = input,
                     .output = gradient,
                     .width = static_cast<int>(shape_.intermediate),
                     .exact_gelu = options_.exact_gelu},
                    of_bias);
}

void KernelQueue::dropout_backward(transformer::PointwiseArguments arguments, void* of_bias) {
  launch_by_columns(*kernels_.dropout_backward, arguments, of_bias);
}

void KernelQueue::finish_sums() const {
  const int widest = std::ranges::max(sums_.sums, {}, &transformer::PartialSums::width).width;
  kernels_.finish_sums->on(device_).launch({.grid = {pieces(widest, warp_threads), sum_count_},
                                            .block = {warp_threads, transformer::column_warps},
                                            .stream = options_.attention.stream},
                                           sums_);
}

}  // namespace opforge::internal
