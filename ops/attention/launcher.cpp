#include "ops/attention/launcher.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/attention/block_layout.hpp"
#include "ops/attention/validation.hpp"
#include "ops/host/pieces.hpp"

namespace opforge::internal {
namespace {

using attention::Arguments;
using attention::Pass;

constexpr std::array pass_names = {"forward", "backward_queries", "backward_keys"};
constexpr std::array widths = {64, 128, 256};
/// After the statistics come the counters of jobs taken.
constexpr std::size_t counter_words = 4;

Size padded(Size length) {
  return (length + (attention::job_rows - 1)) / attention::job_rows * attention::job_rows;
}

attention::Matrix matrix_of(const HeadTensor& tensor) {
  return {const_cast<void*>(tensor.data), tensor.batch_stride, tensor.head_stride,
          tensor.token_stride};
}

/// The copy engine takes some strips of one panel at a time; see ops/device/shared_tile.cuh.
attention::TensorMap tensor_map(const attention::Matrix& matrix, const AttentionShape& shape,
                                int length, int box_strips) {
  const auto stride = [](std::int64_t extent, long long elements) -> cuuint64_t {
    return extent > 1 ? 2 * elements : 16;
  };
  const std::array extents = {static_cast<cuuint64_t>(shape.head_size),
                              static_cast<cuuint64_t>(length), static_cast<cuuint64_t>(shape.heads),
                              static_cast<cuuint64_t>(shape.batch)};
  const std::array strides = {stride(length, matrix.row_stride),
                              stride(shape.heads, matrix.head_stride),
                              stride(shape.batch, matrix.batch_stride)};
  const std::array<cuuint32_t, 4> box = {
      64, static_cast<cuuint32_t>(box_strips * attention::strip_size), 1, 1};
  constexpr std::array<cuuint32_t, 4> every_element = {1, 1, 1, 1};
  attention::TensorMap map{};
  driver().check(
      driver().encode_tensor_map(
          reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, extents.size(),
          matrix.data, extents.data(), strides.data(), box.data(), every_element.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a tensor to the GPU");
  return map;
}

}  // namespace

/// One forward or backward call, with its arguments checked.
class AttentionLauncher::Call {
 public:
  Call(const AttentionLauncher& launcher, const AttentionShape& shape,
       const AttentionTensors& tensors, const AttentionGradients* gradients,
       const AttentionOptions& options)
      : launcher_(launcher),
        shape_(shape),
        options_(options),
        device_(check_call(shape, tensors, gradients, options)),
        scope_(device_),
        multiprocessors_(multiprocessors_of(device_)),
        width_index_(std::ranges::lower_bound(widths, shape.head_size) - widths.begin()) {
    common_.heads = static_cast<int>(shape.heads);
    common_.head_size = static_cast<int>(shape.head_size);
    common_.planes = static_cast<int>(shape.batch * shape.heads);
    common_.log_sums = tensors.saved;
    common_.padded_queries = static_cast<int>(padded(shape.queries).value());
    common_.scale = static_cast<float>(options.scale.value_or(1 / std::sqrt(shape.head_size)));
    common_.inverse_scale = 1 / common_.scale;
    common_.causal = options.causal;
    common_.key_bias = options.key_bias;
    common_.score_gradients = gradients == nullptr ? nullptr : gradients->scores;
    std::size_t addends = 0;
    for (const auto& [data, batch, head, query, key] : {options.mask, options.bias}) {
      if (data != nullptr) {
        common_.addends[addends++] = {data, batch, head, query, key};
      }
    }
    common_.seed = options.dropout > 0
                       ? reinterpret_cast<const unsigned long long*>(options.device_seed)
                       : nullptr;
    const auto threshold = std::min(std::lround(options.dropout * 0x10000), 0xffffL);
    for (int bit = 0; bit < attention::drop_bits; ++bit) {
      common_.drop_threshold[bit] = (threshold >> bit & 1) != 0 ? ~0U : 0;
    }
    common_.keep_share = static_cast<float>(1 - options.dropout);
    // A causal mask can part the halves of a block of 128.
    common_.box_strips = attention::job_strips / 2;
    if (options.layout) {
      BlockLayout& layout = BlockLayout::of(*options.layout);
      jobs_ = layout.jobs(options.causal, device_, options.stream);
      common_.box_strips =
          std::min(common_.box_strips, layout.block_size() / attention::strip_size);
    }
  }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] bool is_empty() const { return common_.planes == 0; }
  [[nodiscard]] std::size_t padded_queries() const {
    return std::size_t{1} * common_.planes * common_.padded_queries;
  }

  /// With everything but its operands and its counter.
  [[nodiscard]] Arguments arguments_for(Pass pass) const {
    Arguments arguments = common_;
    const bool by_keys = pass == Pass::keys;
    arguments.row_length = static_cast<int>(by_keys ? shape_.keys : shape_.queries);
    arguments.column_length = static_cast<int>(by_keys ? shape_.queries : shape_.keys);
    arguments.job_count = static_cast<int>(pieces(arguments.row_length, attention::job_rows));
    double longest_share = (options_.causal ? 2.0 : 1.0) / std::max(arguments.job_count, 1);
    if (jobs_) {
      const BlockLayout::Jobs& jobs = (*jobs_)[by_keys ? 1 : 0];
      arguments.jobs = jobs.jobs;
      arguments.entries = jobs.entries;
      arguments.job_count = jobs.count;
      arguments.jobs_head_stride = jobs.head_stride;
      longest_share = jobs.longest_share;
    }
    // The fewer planes go together, the more of their columns stay in the L2 cache. But a group
    // should last as long as its longest job, or that would run on alone.
    arguments.planes_together =
        std::min(static_cast<int>(std::ceil(multiprocessors_ * longest_share)), common_.planes);
    return arguments;
  }

  [[nodiscard]] LazyKernel* kernel_for(Pass pass) const {
    const std::size_t kind = static_cast<std::size_t>(pass) * compute_dtypes.size() +
                             static_cast<std::size_t>(shape_.dtype);
    const std::size_t extras = has_extras(pass) && !is_wide() ? 1 : 0;
    return launcher_.passes_[kind * (2 * widths.size() + 1) + 2 * width_index_ + extras].get();
  }

  /// Only Hopper's kernels count the jobs that they take.
  void clear_counters(std::initializer_list<const LoadedKernel*> kernels,
                      unsigned* counters) const {
    if (std::ranges::any_of(kernels, [&](const LoadedKernel* kernel) {
          return path_of(*kernel) == attention::Path::wgmma;
        })) {
      driver().check(driver().queue_fill(std::bit_cast<CUdeviceptr>(counters), 0, counter_words,
                                         options_.stream),
                     "clear a counter");
    }
  }

  void launch(Pass pass, const LoadedKernel& kernel, Arguments& arguments) const {
    const attention::Path path = path_of(kernel);
    const attention::Plan plan =
        plan_for(path, pass, is_wide() ? attention::wide_part : widths[width_index_]);
    std::int64_t blocks = std::int64_t{arguments.planes} * arguments.job_count * plan.parts;
    if (blocks == 0) {
      return;
    }
    if (path == attention::Path::wgmma) {
      blocks = std::min<std::int64_t>(blocks, multiprocessors_);
      add_tensor_maps(arguments);
    }
    kernel.launch(
        {.grid = {blocks, is_wide() ? 1 + (shape_.head_size - 1) / attention::wide_part : 1},
         .block = plan.threads,
         .shared_bytes = static_cast<std::size_t>(plan.shared_bytes),
         .stream = options_.stream},
        arguments);
  }

 private:
  [[nodiscard]] bool is_wide() const { return width_index_ == widths.size(); }
  [[nodiscard]] bool has_extras(Pass pass) const {
    return common_.key_bias != nullptr || common_.addends[0].data != nullptr ||
           common_.seed != nullptr || (pass == Pass::queries && common_.score_gradients != nullptr);
  }

  [[nodiscard]] attention::Path path_of(const LoadedKernel& kernel) const {
    const Features features = kernel.artifact().target.features();
    if (is_wide() || shape_.dtype == DType::fp32 || !features.contains(Feature::cp_async)) {
      return attention::Path::portable;
    }
    return features.contains(Feature::wgmma) ? attention::Path::wgmma : attention::Path::mma;
  }

  void add_tensor_maps(Arguments& arguments) const {
    const auto describe = [&](attention::TensorMap& map, const attention::Matrix& matrix,
                              int length) {
      if (matrix.data != nullptr && length > 0) {
        map = tensor_map(matrix, shape_, length, arguments.box_strips);
      }
    };
    for (std::size_t index = 0; index < 2; ++index) {
      describe(arguments.row_maps[index], arguments.rows[index], arguments.row_length);
      describe(arguments.column_maps[index], arguments.columns[index], arguments.column_length);
      describe(arguments.result_maps[index], arguments.results[index], arguments.row_length);
    }
    describe(arguments.output_map, arguments.output, arguments.row_length);
  }

  const AttentionLauncher& launcher_;
  const AttentionShape& shape_;
  const AttentionOptions& options_;
  int device_;
  DeviceScope scope_;
  int multiprocessors_;
  std::size_t width_index_;
  std::optional<std::array<BlockLayout::Jobs, 2>> jobs_;
  Arguments common_{};
};

AttentionLauncher::AttentionLauncher(Session& session) {
  const auto module = session.module(session.catalog().open_builtin("sparse_attn"));
  for (const char* pass : pass_names) {
    for (const DTypeInfo& info : compute_dtypes) {
      for (const int width : widths) {
        for (const char* kind : {"plain", "extras"}) {
          passes_.push_back(
              module->kernel(formatted("{}<{}, {}, {}>", pass, info.name, width, kind)));
        }
      }
      passes_.push_back(module->kernel(formatted("wide_{}<{}>", pass, info.name)));
    }
  }
}

Size AttentionLauncher::saved_floats(Size batch, Size heads, Size queries) {
  return batch * heads * padded(queries) + counter_words;
}

std::size_t AttentionLauncher::saved_floats(const AttentionShape& shape) {
  check_shape(shape);
  return saved_floats(shape.batch, shape.heads, shape.queries).value();
}

std::size_t AttentionLauncher::workspace_floats(const AttentionShape& shape) {
  check_shape(shape);
  return workspace_floats(shape.batch, shape.heads, shape.queries).value();
}

void AttentionLauncher::prepare(const AttentionShape& shape, const AttentionTensors& tensors,
                                const AttentionGradients* gradients,
                                const AttentionOptions& options,
                                std::vector<LazyKernel*> others) const {
  const Call call(*this, shape, tensors, gradients, options);
  if (gradients == nullptr) {
    others.push_back(call.kernel_for(Pass::forward));
  } else {
    others.insert(others.end(), {call.kernel_for(Pass::queries), call.kernel_for(Pass::keys)});
  }
  LazyKernel::load_together(std::move(others), call.device());
}

void AttentionLauncher::forward(const AttentionShape& shape, const AttentionTensors& tensors,
                                const AttentionOptions& options) const {
  const Call call(*this, shape, tensors, nullptr, options);
  if (call.is_empty()) {
    return;
  }
  Arguments arguments = call.arguments_for(Pass::forward);
  arguments.rows[0] = matrix_of(tensors.q);
  arguments.columns[0] = matrix_of(tensors.k);
  arguments.columns[1] = matrix_of(tensors.v);
  arguments.results[0] = matrix_of(tensors.out);
  arguments.jobs_taken = reinterpret_cast<unsigned*>(tensors.saved + call.padded_queries());
  const LoadedKernel& kernel = call.kernel_for(Pass::forward)->on(call.device());
  call.clear_counters({&kernel}, arguments.jobs_taken);
  call.launch(Pass::forward, kernel, arguments);
}

void AttentionLauncher::backward(const AttentionShape& shape, const AttentionTensors& tensors,
                                 const AttentionGradients& gradients,
                                 const AttentionOptions& options) const {
  const Call call(*this, shape, tensors, &gradients, options);
  if (call.is_empty()) {
    return;
  }
  auto* statistics = reinterpret_cast<attention::Statistics*>(gradients.workspace);
  auto* counters =
      reinterpret_cast<unsigned*>(statistics + call.padded_queries() / attention::strip_size);

  Arguments by_queries = call.arguments_for(Pass::queries);
  Arguments by_keys = call.arguments_for(Pass::keys);
  by_queries.rows[0] = by_keys.columns[0] = matrix_of(tensors.q);
  by_queries.rows[1] = by_keys.columns[1] = matrix_of(gradients.out);
  by_queries.columns[0] = by_keys.rows[0] = matrix_of(tensors.k);
  by_queries.columns[1] = by_keys.rows[1] = matrix_of(tensors.v);
  by_queries.statistics = by_keys.statistics = statistics;
  by_queries.output = matrix_of(tensors.out);
  by_queries.results[0] = matrix_of(gradients.q);
  by_queries.jobs_taken = counters;
  by_keys.results[0] = matrix_of(gradients.k);
  by_keys.results[1] = matrix_of(gradients.v);
  by_keys.jobs_taken = counters + 1;

  LazyKernel::load_together({call.kernel_for(Pass::queries), call.kernel_for(Pass::keys)},
                            call.device());
  const LoadedKernel& of_queries = call.kernel_for(Pass::queries)->on(call.device());
  const LoadedKernel& of_keys = call.kernel_for(Pass::keys)->on(call.device());
  call.clear_counters({&of_queries, &of_keys}, counters);
  call.launch(Pass::queries, of_queries, by_queries);
  call.launch(Pass::keys, of_keys, by_keys);
}

}  // namespace opforge::internal
