#include "ops/quantizer/launcher.hpp"

#include <algorithm>
#include <bit>

#include "builder/probe/driver.hpp"
#include "ops/quantizer/arguments.hpp"
#include "support/format.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

using quantizer::block_threads;
using quantizer::vector_size;
constexpr std::int64_t warp_threads = 32;

quantizer::Divisor divisor(std::int64_t value) {
  return {value, ~0ULL / static_cast<unsigned long long>(value)};
}

bool is_exchange(const QuantizeJob& job) {
  return job.parts > 0 || job.error != nullptr;
}

quantizer::Holding holding_for(const QuantizeJob& job) {
  if (is_exchange(job)) {
    return quantizer::holding_sums;
  }
  return job.dtype == DType::fp32 ? quantizer::holding_floats : quantizer::holding_halves;
}

/// The block whose rows are teams that hold a group each.
Dim3 block_of_teams(const QuantizeJob& job) {
  const std::int64_t vectors = pieces(job.output_format.group_size, vector_size);
  // Four threads side by side fill a 32-byte sector with their stores, and eight a line with their
  // loads. But each thread works out the step, so it must have two vectors to show for that.
  const std::int64_t side_by_side =
      std::min<std::int64_t>(job.output_format.bits == 8 ? 8 : 4,
                             static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(vectors / 2)));
  const std::int64_t least = std::max(pieces(vectors, holding_for(job).alone), side_by_side);
  const auto team = least > warp_threads
                        ? pieces(least, warp_threads) * warp_threads
                        : static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(least));
  return {team, std::max<std::int64_t>(block_threads / team, 1)};
}

int chunks_of(const QuantizeJob& job) {
  return job.stages * job.nodes * job.devices;
}

bool reads_vectors(const QuantizeJob& job) {
  const std::int64_t count = job.output_format.groups * job.output_format.group_size;
  if (job.parts > 0) {
    return job.input_group_size % vector_size == 0 && count % job.input_group_size == 0;
  }
  return chunks_of(job) == 1 || count / chunks_of(job) % vector_size == 0;
}

bool has_seams(const QuantizeJob& job) {
  return job.output_format.group_size % vector_size != 0 || !reads_vectors(job);
}

bool needs_relay(const Quantization& format) {
  return format.group_size > quantizer::most_team_elements;
}

/// Its counts follow the ranges in the workspace.
quantizer::Relay relay_for(const QuantizeJob& job) {
  // Less, and a block waits for its group's range. More, and its piece has left the cache.
  constexpr std::int64_t least_lag = 384;
  constexpr std::int64_t spare_lag = 256;
  const Quantization& format = job.output_format;
  const int piece_elements = block_threads * holding_for(job).in_relay * vector_size;
  const std::int64_t count = pieces(format.group_size, piece_elements);
  auto* words = static_cast<unsigned*>(job.workspace);
  return {.measured = words + 2 * format.groups,
          .blocks_started = words + 3 * format.groups,
          .pieces = divisor(count),
          .piece_vectors = static_cast<int>(
              pieces(format.group_size, count * warp_threads * vector_size) * warp_threads),
          .lag = std::min(std::max(count + spare_lag, least_lag), count * format.groups)};
}

quantizer::QuantizeArguments arguments_for(const QuantizeJob& job) {
  const Quantization& format = job.output_format;
  quantizer::QuantizeArguments arguments{
      .error = job.error,
      .error_decay = job.error_decay,
      .output = job.output,
      .params = job.params,
      .seed = reinterpret_cast<const unsigned long long*>(job.seed),
      .ranges = static_cast<unsigned*>(job.workspace),
      .groups = format.groups,
      .group_size = divisor(format.group_size),
      .bits = format.bits,
      .reach = static_cast<float>(1 << (format.bits - 1)),
      .asymmetric = format.asymmetric,
      .reads_vectors = reads_vectors(job),
      .has_seams = has_seams(job),
      .input_type = static_cast<quantizer::Type>(job.dtype),
      .error_type = static_cast<quantizer::Type>(job.error_dtype)};
  if (job.parts > 0) {
    arguments.parts = job.parts;
    const std::int64_t count = format.groups * format.group_size;
    arguments.part_vectors = count / vector_size;
    arguments.part_params = count / job.input_group_size * (format.asymmetric ? 2 : 1);
    arguments.addends = {.bytes = job.input,
                         .params = job.input_params,
                         .group_size = divisor(job.input_group_size),
                         .bits = format.bits,
                         .asymmetric = format.asymmetric};
  } else {
    arguments.input = job.input;
  }
  if (const int chunks = chunks_of(job); chunks > 1) {
    arguments.swizzle = {divisor(format.groups / chunks), static_cast<unsigned>(job.nodes),
                         static_cast<unsigned>(job.devices), static_cast<unsigned>(job.stages)};
  }
  return arguments;
}

}  // namespace

QuantizerLauncher::QuantizerLauncher(Session& session) {
  const auto module = session.module(session.catalog().open_builtin("quantizer"));
  const auto kernels = [&](const std::string& job) {
    return Kernels{module->kernel(formatted("quantize<{}>", job)),
                   module->kernel(formatted("relay<{}>", job)),
                   module->kernel(formatted("encode_seams<{}>", job))};
  };
  for (const DTypeInfo& info : compute_dtypes) {
    const auto index = static_cast<std::size_t>(info.dtype);
    pack_[index] = kernels(formatted("pack_{}", info.name));
    fake_[index] = kernels(formatted("fake_{}", info.name));
    dequantize_[index] = module->kernel(formatted("dequantize<{}>", info.name));
  }
  exchange_ = kernels("exchange");
}

std::int64_t QuantizerLauncher::workspace_words(const QuantizeJob& job) {
  if (needs_relay(job.output_format)) {
    return 3 * job.output_format.groups + 1;
  }
  return has_seams(job) ? 2 * job.output_format.groups : 0;
}

const QuantizerLauncher::Kernels& QuantizerLauncher::kernels_for(const QuantizeJob& job) const {
  if (is_exchange(job)) {
    return exchange_;
  }
  return (job.params != nullptr ? pack_ : fake_).at(static_cast<std::size_t>(job.dtype));
}

void QuantizerLauncher::quantize(const QuantizeJob& job, int device, Stream stream) const {
  check_device(device);
  const DeviceScope scope(device);
  const Quantization& format = job.output_format;
  const Kernels& kernels = kernels_for(job);
  quantizer::QuantizeArguments arguments = arguments_for(job);
  LazyKernel* first = (needs_relay(format) ? kernels.relay : kernels.quantize).get();
  if (arguments.has_seams) {
    LazyKernel::load_together(std::array{first, kernels.encode_seams.get()}, device);
  }
  if (needs_relay(format)) {
    arguments.relay = relay_for(job);
    driver().check(driver().queue_fill(std::bit_cast<CUdeviceptr>(job.workspace), 0,
                                       workspace_words(job), stream),
                   "clear the quantizer's workspace");
    const std::int64_t blocks = format.groups * arguments.relay.pieces.value + arguments.relay.lag;
    first->on(device).launch({.grid = blocks, .block = block_threads, .stream = stream}, arguments);
  } else {
    const Dim3 block = block_of_teams(job);
    first->on(device).launch_early(
        {.grid = pieces(format.groups, block.y), .block = block, .stream = stream}, arguments);
  }
  if (arguments.has_seams) {
    const std::int64_t seams = arguments.reads_vectors
                                   ? format.groups
                                   : pieces(format.groups * format.group_size, vector_size);
    kernels.encode_seams->on(device).launch_early(
        {.grid = pieces(seams, block_threads), .block = block_threads, .stream = stream},
        arguments);
  }
}

void QuantizerLauncher::dequantize(const DequantizeJob& job, int device, Stream stream) const {
  check_device(device);
  const DeviceScope scope(device);
  const Quantization& format = job.format;
  constexpr std::int64_t block_elements = quantizer::dequantize_block_elements;
  const quantizer::DequantizeArguments arguments{
      {job.input, job.params, job.minimums, divisor(format.group_size), format.bits,
       format.asymmetric},
      job.output,
      format.groups * format.group_size,
      static_cast<unsigned>(
          pieces(std::int64_t{1} << 31, std::min(format.group_size, block_elements)))};
  dequantizer(job.dtype).on(device).launch_early(
      {.grid = pieces(arguments.count, block_elements), .block = block_threads, .stream = stream},
      arguments);
}

}  // namespace opforge::internal
