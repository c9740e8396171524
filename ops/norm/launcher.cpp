#include "ops/norm/launcher.hpp"

#include <algorithm>
#include <bit>

#include "ops/host/checks.hpp"
#include "ops/norm/arguments.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("norm");
constexpr std::int64_t warp_threads = 32;
constexpr std::int64_t vector_size = 8;
constexpr std::size_t alignment = 16;
/// Workspaces have room for a GPU with so many. A larger one does not use them all.
constexpr int most_multiprocessors = norm::most_blocks / 3;

/// The smallest that norm::Team allows, so that few threads are without work.
std::int64_t team_for(std::int64_t width) {
  const std::int64_t wanted =
      std::min<std::int64_t>(pieces(width, vector_size * norm::usual_vectors), norm::most_threads);
  if (wanted < norm::least_group) {
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(wanted));
  }
  std::int64_t group = norm::least_group;
  while (group * group < wanted) {
    group *= 2;
  }
  return pieces(wanted, group) * group;
}

/// All its blocks are on the GPU at once.
Launch launch_for(const NormSettings& settings, int multiprocessors) {
  const std::int64_t team = team_for(settings.width);
  const std::int64_t teams = std::max<std::int64_t>(norm::most_threads / 2 / team, 1);
  const std::int64_t together =
      norm::most_threads / (team * teams) * std::min(multiprocessors, most_multiprocessors);
  return {.grid = std::min(pieces(settings.rows, teams), together),
          .block = {team, teams},
          .stream = settings.stream};
}

bool is_whole(const NormSettings& settings) {
  return settings.width % vector_size == 0 &&
         settings.width <= vector_size * norm::usual_vectors * norm::most_threads;
}

/// The shared memory with which a block of the backward pass stages its rows of `matrices`. It is 0
/// if the kernel cannot stage them, if they do not fit, or if a block has only one turn.
std::size_t staged_bytes(const NormSettings& settings, const LoadedKernel& kernel,
                         const Launch& launch, int matrices) {
  constexpr std::size_t kernels_own = 10 << 10;
  const std::size_t bytes =
      norm::stages * matrices * launch.block.y * settings.width * element_size(settings.dtype);
  const std::size_t together = norm::most_threads / (launch.block.x * launch.block.y);
  const bool is_one_dtype = !settings.fp32_weights || settings.dtype == DType::fp32;
  const bool pays = is_whole(settings) && is_one_dtype &&
                    kernel.artifact().target.features().contains(Feature::tma) &&
                    settings.rows > launch.grid.x * launch.block.y;
  return pays && together * (bytes + kernels_own) <= shared_bytes_of(kernel.device()) ? bytes : 0;
}

norm::Problem problem_of(const NormSettings& settings, const void* weight) {
  return {.rows = settings.rows,
          .width = static_cast<int>(settings.width),
          .inverse_width = 1 / static_cast<float>(settings.width),
          .weight = weight,
          .weight_offset = weight != nullptr ? static_cast<float>(settings.weight_offset) : 1,
          .fp32_weights = settings.fp32_weights};
}

/// Of the partial sums for one gradient.
std::int64_t partial_floats(const NormSettings& settings) {
  return launch_for(settings, most_multiprocessors).grid.x * settings.width;
}

void check(const NormSettings& settings) {
  checks.between("kind", static_cast<int>(settings.kind), 0, 1);
  checks.dtype({"dtype"}, settings.dtype);
  checks.between("width", settings.width, 1, std::int64_t{1} << 22);
  checks.between("rows", settings.rows, 0, std::int64_t{1} << 38);
  checks.non_negative("epsilon", settings.epsilon);
}

void check_bias(const NormSettings& settings, const void* bias) {
  if (bias != nullptr && settings.kind == NormKind::rms) {
    checks.refuse("RMSNorm has no bias");
  }
}

}  // namespace

NormLauncher::NormLauncher(Module& module)
    : forward_{{{module, "forward", ", rms"}, {module, "forward", ", layer"}}},
      backward_{{{module, "backward", ", rms"}, {module, "backward", ", layer"}}},
      finish_sums_(module, "finish_sums") {}

std::size_t NormLauncher::workspace_bytes(const NormSettings& settings) {
  check(settings);
  return (settings.kind == NormKind::layer ? 2 : 1) * partial_floats(settings) * sizeof(float);
}

void NormLauncher::forward(const NormSettings& settings, const NormTensors& tensors) const {
  check(settings);
  check_bias(settings, tensors.bias);
  if (settings.rows == 0) {
    return;
  }
  Placement placement(settings.device);
  checks.memory(placement, {"input"}, tensors.input, alignment, true);
  checks.memory(placement, {"residual"}, tensors.residual, alignment, tensors.sum != nullptr);
  checks.memory(placement, {"weight"}, tensors.weight, alignment, false);
  checks.memory(placement, {"bias"}, tensors.bias, alignment, false);
  checks.memory(placement, {"output"}, tensors.output, alignment, true);
  checks.memory(placement, {"sum"}, tensors.sum, alignment, tensors.residual != nullptr);
  checks.memory(placement, {"saved"}, tensors.saved, alignment, false);
  const int device = placement.device(settings.stream);
  const DeviceScope scope(device);
  forward_[static_cast<std::size_t>(settings.kind)]
      .on(device, settings.dtype, is_whole(settings))
      .launch(launch_for(settings, multiprocessors_of(device)),
              norm::ForwardArguments{.problem = problem_of(settings, tensors.weight),
                                     .input = tensors.input,
                                     .residual = tensors.residual,
                                     .bias = tensors.bias,
                                     .output = tensors.output,
                                     .sum = tensors.sum,
                                     .moments = reinterpret_cast<norm::Moments*>(tensors.saved),
                                     .epsilon = static_cast<float>(settings.epsilon)});
}

void NormLauncher::backward(const NormSettings& settings, const NormGradients& gradients) const {
  check(settings);
  check_bias(settings, gradients.of_bias);
  const bool has_rows = settings.rows > 0;
  const bool has_sums = gradients.of_weight != nullptr || gradients.of_bias != nullptr;
  Placement placement(settings.device);
  checks.memory(placement, {"normalized"}, gradients.normalized, alignment, has_rows);
  checks.memory(placement, {"weight"}, gradients.weight, alignment, false);
  checks.memory(placement, {"saved"}, gradients.saved, alignment, has_rows);
  checks.memory(placement, {"of_output"}, gradients.of_output, alignment, has_rows);
  checks.memory(placement, {"of_sum"}, gradients.of_sum, alignment, false);
  checks.memory(placement, {"of_input"}, gradients.of_input, alignment, has_rows);
  checks.memory(placement, {"of_weight"}, gradients.of_weight, alignment, false);
  checks.memory(placement, {"of_bias"}, gradients.of_bias, alignment, false);
  checks.memory(placement, {"workspace"}, gradients.workspace, alignment, has_rows && has_sums);
  const int device = placement.device(settings.stream);
  const DeviceScope scope(device);

  auto* memory = static_cast<float*>(gradients.workspace);
  float* of_weight = gradients.of_weight != nullptr ? memory : nullptr;
  float* of_bias = gradients.of_bias != nullptr ? memory + partial_floats(settings) : nullptr;
  Launch launch = launch_for(settings, multiprocessors_of(device));
  LazyKernel& finish = finish_sums_[settings.fp32_weights ? DType::fp32 : settings.dtype];
  const LoadedKernel* finisher = has_sums ? &finish.on(device) : nullptr;
  if (has_rows) {
    const LoadedKernel& kernel = backward_[static_cast<std::size_t>(settings.kind)].on(
        device, settings.dtype, is_whole(settings));
    const std::size_t staged =
        staged_bytes(settings, kernel, launch, gradients.of_sum != nullptr ? 3 : 2);
    const std::size_t for_sums = launch.block.x * launch.block.y * vector_size * sizeof(float);
    launch.shared_bytes = std::max(staged, for_sums);
    kernel.launch(launch, norm::BackwardArguments{
                              .problem = problem_of(settings, gradients.weight),
                              .normalized = gradients.normalized,
                              .moments = reinterpret_cast<const norm::Moments*>(gradients.saved),
                              .of_output = gradients.of_output,
                              .of_sum = gradients.of_sum,
                              .of_input = gradients.of_input,
                              .partials = {of_weight, of_bias},
                              .is_staged = staged > 0});
  }
  if (finisher != nullptr) {
    finisher->launch(
        {.grid = {pieces(settings.width, warp_threads), gradients.of_bias != nullptr ? 2 : 1},
         .block = {warp_threads, norm::finishing_warps},
         .stream = settings.stream},
        norm::FinishArguments{.partials = {of_weight, of_bias},
                              .results = {gradients.of_weight, gradients.of_bias},
                              .blocks = static_cast<int>(launch.grid.x),
                              .width = static_cast<int>(settings.width)});
  }
}

}  // namespace opforge::internal
