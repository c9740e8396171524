#include "ops/quantizer/launcher.hpp"

#include <algorithm>
#include <bit>

#include "builder/probe/driver.hpp"
#include "ops/host/pieces.hpp"
#include "ops/quantizer/arguments.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

using quantizer::block_threads;
using quantizer::vector_size;
constexpr std::int64_t thread_elements = std::int64_t{quantizer::thread_vectors} * vector_size;
constexpr std::int64_t warp_threads = 32;

quantizer::Divisor divisor(std::int64_t value) {
  return {value, ~0ULL / static_cast<unsigned long long>(value)};
}

quantizer::Division divide(std::int64_t number, std::int64_t by) {
  return {number / by, number % by};
}

/// The block whose rows are teams that hold `size` elements each.
Dim3 block_of_teams(std::int64_t size) {
  // Up to four threads side by side, so that what they store together fills a 32-byte sector.
  const std::int64_t least =
      std::max(pieces(size, thread_elements), std::min<std::int64_t>(pieces(size, vector_size), 4));
  const auto team = least > warp_threads
                        ? pieces(least, warp_threads) * warp_threads
                        : static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(least));
  return {team, std::max<std::int64_t>(block_threads / team, 1)};
}

quantizer::QuantizeArguments arguments_for(const detail::QuantizeJob& job) {
  const detail::Quantization& format = job.output_format;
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
      .whole_vectors = (format.group_size | job.input_group_size) % vector_size == 0,
      .input_type = static_cast<quantizer::Type>(job.dtype),
      .error_type = static_cast<quantizer::Type>(job.error_dtype)};
  if (job.parts > 0) {
    arguments.parts = job.parts;
    arguments.addends = {.bytes = job.input,
                         .params = job.input_params,
                         .group_size = divisor(job.input_group_size),
                         .stride = divide(format.groups * format.group_size, job.input_group_size),
                         .bits = format.bits,
                         .asymmetric = format.asymmetric};
  } else {
    arguments.input = job.input;
  }
  if (const int chunks = job.stages * job.nodes * job.devices; chunks > 1) {
    arguments.swizzle = {divisor(format.groups / chunks), static_cast<unsigned>(job.nodes),
                         static_cast<unsigned>(job.devices), static_cast<unsigned>(job.stages)};
  }
  return arguments;
}

}  // namespace

QuantizerLauncher::QuantizerLauncher(Session& session) {
  const auto module = session.module(session.catalog().open("quantizer"));
  const auto kernels = [&](const std::string& job, const char* source) {
    return Kernels{module->kernel(formatted("quantize<{}>", job)),
                   module->kernel(formatted("measure<{}>", source)),
                   module->kernel(formatted("encode<{}>", job))};
  };
  for (const DTypeInfo& info : all_dtypes) {
    const auto index = static_cast<std::size_t>(info.dtype);
    pack_[index] = kernels(formatted("pack_{}", info.name), info.name);
    fake_[index] = kernels(formatted("fake_{}", info.name), info.name);
    dequantize_[index] = module->kernel(formatted("dequantize<{}>", info.name));
  }
  exchange_ = kernels("exchange", "exchange");
}

std::int64_t QuantizerLauncher::workspace_words(const detail::Quantization& format,
                                                std::int64_t input_group_size) {
  const bool in_one_pass = (format.group_size | input_group_size) % vector_size == 0 &&
                           format.group_size <= quantizer::most_team_threads * thread_elements;
  return in_one_pass ? 0 : 2 * format.groups;
}

const QuantizerLauncher::Kernels& QuantizerLauncher::kernels_for(
    const detail::QuantizeJob& job) const {
  if (job.parts > 0 || job.error != nullptr) {
    return exchange_;
  }
  return (job.params != nullptr ? pack_ : fake_).at(static_cast<std::size_t>(job.dtype));
}

void QuantizerLauncher::quantize(const detail::QuantizeJob& job, int device, Stream stream) const {
  check_device(device);
  const DeviceScope scope(device);
  const detail::Quantization& format = job.output_format;
  const Kernels& kernels = kernels_for(job);
  quantizer::QuantizeArguments arguments = arguments_for(job);
  const std::int64_t words = workspace_words(format, job.input_group_size);
  if (words == 0) {
    const Dim3 block = block_of_teams(format.group_size);
    kernels.quantize->on(device).launch(
        {.grid = pieces(format.groups, block.y), .block = block, .stream = stream}, arguments);
    return;
  }

  LazyKernel::load_together({kernels.measure.get(), kernels.encode.get()}, device);
  driver().check(driver().queue_fill(std::bit_cast<CUdeviceptr>(job.workspace), 0, words, stream),
                 "clear the quantizer's workspace");
  const Dim3 block = block_of_teams(std::min(format.group_size, block_threads * thread_elements));
  arguments.pieces = divisor(pieces(format.group_size, block.x * thread_elements));
  kernels.measure->on(device).launch(
      {.grid = pieces(format.groups * arguments.pieces.value, block.y),
       .block = block,
       .stream = stream},
      arguments);
  kernels.encode->on(device).launch(
      {.grid = pieces(pieces(format.groups * format.group_size, vector_size), block_threads),
       .block = block_threads,
       .stream = stream},
      arguments);
}

void QuantizerLauncher::dequantize(const detail::DequantizeJob& job, int device,
                                   Stream stream) const {
  check_device(device);
  const DeviceScope scope(device);
  const detail::Quantization& format = job.format;
  const quantizer::DequantizeArguments arguments{
      {job.input, job.params, job.minimums, divisor(format.group_size),
       divide(std::int64_t{block_threads} * vector_size, format.group_size), format.bits,
       format.asymmetric},
      job.output,
      format.groups * format.group_size};
  dequantize_.at(static_cast<std::size_t>(job.dtype))
      ->on(device)
      .launch({.grid = pieces(arguments.count, block_threads * thread_elements),
               .block = block_threads,
               .stream = stream},
              arguments);
}

}  // namespace opforge::internal
