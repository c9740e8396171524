#include "ops/transformer_inference/gemm_pass.hpp"

#include <algorithm>
#include <span>

#include "ops/transformer_inference/step_plan.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {

using decoder::Format;
using decoder::Matrix;
using decoder::Phase;

GemmPass::GemmPass(const DecoderJob& job, std::int64_t count, Stream stream)
    : job_(job),
      count_(count),
      stream_(stream),
      gemm_(job.device, job.model.dtype, job.settings.batch * count, job.memory.gemms_workspace,
            stream) {}

void GemmPass::run(const Phase& phase) const {
  if (phase.kind == Phase::Kind::multiply) {
    multiply(phase);
  } else if (phase.kind == Phase::Kind::attend) {
    fill_cache(phase);
    attend(phase);
  } else {
    take_rows(phase);
  }
}

void GemmPass::fill_cache(const Phase& phase) const {
  launch(job_.kernels.place_heads, phase);
}

void GemmPass::launch(const LoadedKernel& kernel, const Phase& phase, std::int64_t across,
                      std::size_t shared_bytes) const {
  kernel.launch({.grid = {job_.settings.batch * count_, across},
                 .block = decoder::worker_threads,
                 .shared_bytes = shared_bytes,
                 .stream = stream_},
                decoder::RowsArguments{phase, job_.program.model, job_.program.sequences,
                                       static_cast<int>(count_)});
}

void GemmPass::take_rows(const Phase& phase) const {
  launch(job_.kernels.take_rows, phase, 1, row_phase_bytes(phase));
}

void GemmPass::multiply(const Phase& phase) const {
  const void* input = phase.input;
  if (phase.norm.kind != decoder::Norm::Kind::none) {
    Phase norm = phase;
    norm.kind = Phase::Kind::normalize;
    norm.residual = nullptr;
    norm.outputs = phase.inputs;
    input = norm.output = job_.memory.normalized;
    take_rows(norm);
  }
  const decoder::Product& product = phase.product;
  const std::span matrices(std::begin(product.matrices), product.count);
  const bool needs_finish = phase.residual != nullptr || product.gives_logits ||
                            product.function != decoder::Function::none;
  auto* output = static_cast<std::uint16_t*>(needs_finish ? job_.memory.products : phase.output);
  Phase finish = phase;
  finish.input = output;
  finish.inputs = product.is_gated ? 2 * phase.outputs : phase.outputs;
  for (const Matrix& matrix : matrices) {
    multiply_by(phase, matrix, input, output, finish.inputs);
    output += matrix.outputs;
  }
  if (needs_finish) {
    launch(job_.kernels.finish_product, finish,
           pieces(phase.outputs, std::int64_t{8} * decoder::worker_threads));
  }
}

void GemmPass::multiply_by(const Phase& phase, const Matrix& matrix, const void* input,
                           std::uint16_t* output, std::int64_t stride) const {
  if (phase.product.format == Format::transposed) {
    gemm_.forward({phase.inputs, matrix.outputs, stride}, output, input, matrix.data, matrix.bias,
                  /*is_transposed=*/true);
    return;
  }
  const auto* bias = static_cast<const std::uint16_t*>(matrix.bias);
  const std::int64_t most = decoder::is_quantized(phase.product.format)
                                ? job_.memory.dequantized_count / phase.inputs
                                : matrix.outputs;
  for (std::int64_t first = 0, count = 0; first < matrix.outputs; first += count) {
    // A size that is no multiple of 8 makes cuBLASLt far slower, so the last few go alone.
    count = std::min(most, matrix.outputs - first);
    count -= count > 8 ? count % 8 : 0;
    gemm_.forward({phase.inputs, count, stride}, output + first, input,
                  rows_of(phase, matrix, first, count), bias != nullptr ? bias + first : nullptr);
  }
}

const void* GemmPass::rows_of(const Phase& phase, const Matrix& matrix, std::int64_t first,
                              std::int64_t count) const {
  const Format format = phase.product.format;
  const char* rows = matrix.data + first * phase.inputs * decoder::weight_bits(format) / 8;
  if (!decoder::is_quantized(format)) {
    return rows;
  }
  const std::int64_t groups = phase.inputs >> phase.product.group_shift;
  job_.kernels.quantizer.dequantize(
      {.format = {count * groups, phase.inputs / groups, decoder::weight_bits(format),
                  format == Format::int4},
       .output = job_.memory.dequantized,
       .dtype = job_.model.dtype,
       .input = rows,
       .params = matrix.scales + first * groups * decoder::scale_bytes(format)},
      job_.device, stream_);
  return job_.memory.dequantized;
}

void GemmPass::attend(const Phase& phase) const {
  const decoder::Attention& attention = phase.attention;
  const decoder::Sequences& sequences = job_.program.sequences;
  auto [shape, features] = attention_for(job_.model, job_.settings, count_);
  if (attention.window < sequences.capacity) {
    features.window_left = attention.window - 1;
  }
  features.cache = {.count = shape.batch,
                    .lengths = sequences.cached,
                    .appended = count_,
                    .starts = sequences.padding};
  features.scratch = job_.memory.attentions_scratch;
  const auto cached = [&](const void* data) {
    const std::int64_t of_head = shape.keys * shape.head_size;
    return HeadTensor{data, job_.model.key_heads * of_head, of_head, shape.head_size};
  };
  job_.kernels.attention.forward(
      shape,
      {.q = {phase.input, count_ * phase.inputs, job_.program.model.head_stride, phase.inputs},
       .k = cached(attention.keys),
       .v = cached(attention.values),
       .out = {phase.output, count_ * phase.outputs, shape.head_size, phase.outputs},
       .saved = job_.memory.attentions_saved},
      {.scale = attention.scale, .causal = true, .stream = stream_, .device = job_.device},
      &features);
}

}  // namespace opforge::internal
