#include "ops/attention/launcher.hpp"

#include <algorithm>
#include <bit>

#include "ops/attention/pass_arguments.hpp"
#include "ops/attention/tensor_maps.hpp"
#include "ops/attention/validation.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {

using attention::Arguments;
using attention::Pass;

/// One forward or backward call, with its arguments checked.
class AttentionLauncher::Call {
 public:
  Call(const AttentionLauncher& launcher, const AttentionProblem& problem,
       const AttentionTensors& tensors, const AttentionGradients* gradients)
      : launcher_(launcher),
        problem_(problem),
        tensors_(tensors),
        gradients_(gradients),
        device_(check_call(problem, tensors, gradients)),
        scope_(device_),
        multiprocessors_(multiprocessors_of(device_)),
        arguments_(problem, tensors, gradients, device_, multiprocessors_),
        family_(launcher.families_[static_cast<std::size_t>(problem.shape().dtype)]
                                  [problem.width_index()]),
        kind_(problem.has_extras() ? 1 : 0),
        splits_(gradients == nullptr ? problem.most_splits() : 0),
        is_fused_(gradients != nullptr && problem.suits_fused_pass() && has_fused_pass()) {}

  /// Compiles those that are missing, all at once.
  void load_kernels(std::vector<LazyKernel*> kernels = {}) const {
    const auto add = [&](const auto&... each) { (kernels.push_back(each.get()), ...); };
    if (splits_ > 0) {
      add(family_.decode[kind_], family_.join_splits);
    } else if (gradients_ == nullptr) {
      add(family_.forward[kind_]);
    } else {
      // Language models train on many lengths, and a new one should not wait for a compile.
      const bool needs_both =
          !features().deterministic && problem_.may_suit_fused_pass() && has_fused_pass();
      if (is_fused_ || needs_both) {
        add(family_.measure_rows, family_.backward_fused, family_.join_pieces);
      }
      if (!is_fused_ || needs_both) {
        add(queries_kernel(), family_.backward_keys[kind_]);
      }
    }
    if (features().packed) {
      add(launcher_.list_packed_jobs_);
    }
    if (gradients_ != nullptr && features().sink_gradients != nullptr) {
      add(launcher_.sum_sink_gradients_);
    }
    LazyKernel::load_together(kernels, device_);
  }

  void forward() const {
    if (problem_.shape().batch * problem_.shape().heads == 0) {
      return;
    }
    load_kernels();
    if (splits_ > 0) {
      decode();
      return;
    }
    const LoadedKernel& kernel = loaded(family_.forward[kind_]);
    Arguments arguments = arguments_.of(Pass::forward);
    arguments.jobs_taken =
        reinterpret_cast<unsigned*>(tensors_.saved + problem_.all_padded_queries());
    if (features().packed) {
      arguments.packed = list_jobs({features().scratch, nullptr}, arguments.jobs_taken)[0];
    } else if (path_of(kernel) == attention::Path::wgmma) {
      clear(arguments.jobs_taken, attention::counter_words);
    }
    launch(Pass::forward, kernel, arguments);
  }

  void backward() const {
    const AttentionShape& shape = problem_.shape();
    if (shape.batch * shape.heads == 0) {
      clear(features().sink_gradients, features().sink_gradients == nullptr ? 0 : shape.heads);
      return;
    }
    load_kernels();
    float* memory = gradients_->workspace;
    const AttentionProblem::Workspace parts = problem_.workspace();
    Arguments by_queries = arguments_.of(Pass::queries);
    Arguments by_keys = arguments_.of(is_fused_ ? Pass::fused : Pass::keys);
    by_queries.jobs_taken = reinterpret_cast<unsigned*>(memory + parts.counters);
    by_keys.jobs_taken = by_queries.jobs_taken + (is_fused_ ? 0 : 1);
    if (features().sink_gradients != nullptr) {
      clear(memory, parts.counters);
    }
    if (features().packed) {
      const auto lists = list_jobs({memory + parts.packed_jobs[0], memory + parts.packed_jobs[1]},
                                   by_queries.jobs_taken);
      by_queries.packed = lists[0];
      by_keys.packed = lists[1];
    }
    if (is_fused_) {
      by_queries.pieces = by_keys.pieces = memory + parts.pieces;
      by_queries.turns = by_keys.turns =
          features().deterministic ? reinterpret_cast<int*>(memory + parts.turns) : nullptr;
      const Launch for_queries{.grid = std::int64_t{by_queries.planes} * by_queries.job_count,
                               .block = 32 * attention::job_strips,
                               .stream = stream()};
      loaded(family_.measure_rows).launch(for_queries, by_queries);
      launch(Pass::fused, loaded(family_.backward_fused), by_keys);
      loaded(family_.join_pieces).launch(for_queries, by_queries);
    } else {
      const LoadedKernel& of_queries = loaded(queries_kernel());
      const LoadedKernel& of_keys = loaded(family_.backward_keys[kind_]);
      if (!features().packed && (path_of(of_queries) == attention::Path::wgmma ||
                                 path_of(of_keys) == attention::Path::wgmma)) {
        clear(by_queries.jobs_taken, attention::counter_words);
      }
      launch(Pass::queries, of_queries, by_queries);
      launch(Pass::keys, of_keys, by_keys);
    }
    if (features().sink_gradients != nullptr) {
      loaded(launcher_.sum_sink_gradients_)
          .launch({.grid = shape.heads, .block = attention::sink_threads, .stream = stream()},
                  by_queries);
    }
  }

 private:
  [[nodiscard]] const AttentionFeatures& features() const { return problem_.features(); }
  [[nodiscard]] Stream stream() const { return problem_.options().stream; }
  [[nodiscard]] const LoadedKernel& loaded(const Kernel& kernel) const {
    return kernel->on(device_);
  }
  [[nodiscard]] bool has_fused_pass() const {
    return gradients_->scores == nullptr &&
           path_of(loaded(family_.forward[0])) == attention::Path::wgmma;
  }
  [[nodiscard]] const Kernel& queries_kernel() const {
    return family_.backward_queries[gradients_->scores != nullptr ? 1 : kind_];
  }

  [[nodiscard]] attention::Path path_of(const LoadedKernel& kernel) const {
    const Features has = kernel.artifact().target.features();
    if (problem_.is_wide() || problem_.shape().dtype == DType::fp32 ||
        !has.contains(Feature::cp_async)) {
      return attention::Path::portable;
    }
    return has.contains(Feature::wgmma) ? attention::Path::wgmma : attention::Path::mma;
  }

  void clear(void* memory, std::size_t words) const {
    if (words > 0) {
      driver().check(driver().queue_fill(std::bit_cast<CUdeviceptr>(memory), 0, words, stream()),
                     "clear some memory");
    }
  }

  /// With queries for rows, and unless its memory is null, with keys. It also clears the counters.
  std::array<attention::PackedJob*, 2> list_jobs(std::array<float*, 2> memory,
                                                 unsigned* counters) const {
    attention::PackingArguments arguments = arguments_.of_packing();
    auto& [by_queries, by_keys] = arguments.lists;
    by_queries.jobs = reinterpret_cast<attention::PackedJob*>(memory[0]);
    by_keys.jobs = reinterpret_cast<attention::PackedJob*>(memory[1]);
    arguments.counters = counters;
    const bool has_both = by_keys.jobs != nullptr;
    const int most = std::max(by_queries.count, has_both ? by_keys.count : 0);
    loaded(launcher_.list_packed_jobs_)
        .launch({.grid = {pieces(most, attention::packing_threads), has_both ? 2 : 1},
                 .block = attention::packing_threads,
                 .stream = stream()},
                arguments);
    return {by_queries.jobs, by_keys.jobs};
  }

  void launch(Pass pass, const LoadedKernel& kernel, Arguments& arguments) const {
    const attention::Path path = path_of(kernel);
    const attention::Plan plan = plan_for(path, pass, problem_.width());
    std::int64_t blocks = std::int64_t{arguments.planes} * arguments.job_count * plan.parts;
    if (blocks == 0) {
      return;
    }
    if (path == attention::Path::wgmma) {
      blocks = std::min<std::int64_t>(blocks, multiprocessors_);
      const AttentionShape& shape = problem_.shape();
      const Planes queries{shape.batch, shape.heads, shape.queries, features().packed.has_value()};
      const Planes keys{
          features().cache ? arguments.cache.count : shape.batch, problem_.key_heads(),
          problem_.is_paged() ? arguments.cache.page_size : shape.keys, problem_.is_ragged()};
      add_tensor_maps(arguments, rows_are_keys(pass) ? keys : queries,
                      rows_are_keys(pass) ? queries : keys);
    }
    kernel.launch(
        {.grid = {blocks, problem_.is_wide() ? pieces(problem_.widest(), attention::wide_part) : 1},
         .block = plan.threads,
         .shared_bytes = static_cast<std::size_t>(plan.shared_bytes),
         .stream = stream()},
        arguments);
  }

  void decode() const {
    const LoadedKernel& kernel = loaded(family_.decode[kind_]);
    const attention::Plan plan = plan_for(path_of(kernel), Pass::decode, problem_.width());
    Arguments arguments = arguments_.of(Pass::decode);
    const std::int64_t jobs = std::int64_t{arguments.planes} * arguments.job_count;
    // So many warps keep the memory busy. More splits would only take longer to join.
    const std::int64_t enough = std::int64_t{multiprocessors_} * 512 / problem_.width();
    arguments.splits = features().splits > 0
                           ? splits_
                           : static_cast<int>(std::clamp<std::int64_t>(enough / jobs, 1, splits_));
    arguments.split_outputs = features().scratch;
    arguments.split_log_sums = features().scratch + problem_.scratch().split_log_sums;
    kernel.launch({.grid = jobs * arguments.splits,
                   .block = plan.threads,
                   .shared_bytes = static_cast<std::size_t>(plan.shared_bytes),
                   .stream = stream()},
                  arguments);
    const AttentionShape& shape = problem_.shape();
    const std::int64_t warps =
        pieces(arguments.splits, attention::most_splits / attention::most_combining_warps);
    loaded(family_.join_splits)
        .launch_early({.grid = shape.batch * shape.heads * shape.queries,
                       .block = 32 * warps,
                       .stream = stream()},
                      arguments);
  }

  const AttentionLauncher& launcher_;
  const AttentionProblem& problem_;
  const AttentionTensors& tensors_;
  const AttentionGradients* gradients_;
  int device_;
  DeviceScope scope_;
  int multiprocessors_;
  PassArguments arguments_;
  const Family& family_;
  std::size_t kind_;
  int splits_;
  bool is_fused_;
};

AttentionLauncher::AttentionLauncher(Session& session) {
  const auto module = session.module(session.catalog().open_builtin("sparse_attn"));
  list_packed_jobs_ = module->kernel("list_packed_jobs");
  sum_sink_gradients_ = module->kernel("sum_sink_gradients");
  for (const DTypeInfo& info : compute_dtypes) {
    const auto type = static_cast<std::size_t>(info.dtype);
    append_[type] = module->kernel(formatted("append<{}>", info.name));
    for (std::size_t index = 0; index <= kernel_widths.size(); ++index) {
      const bool is_wide = index == kernel_widths.size();
      const auto kernel = [&](const char* name, const char* kind = "") {
        return module->kernel(
            is_wide ? formatted("wide_{}<{}>", name, info.name)
                    : formatted("{}<{}, {}{}>", name, info.name, kernel_widths[index], kind));
      };
      const auto both = [&](const char* name) {
        return std::array{kernel(name, ", plain"), kernel(name, ", extras")};
      };
      Family& family = families_[type][index];
      family = {both("forward"), both("backward_queries"), both("backward_keys")};
      if (is_wide || info.dtype == DType::fp32) {
        continue;
      }
      family.decode = both("decode");
      family.join_splits = kernel("join_splits");
      if (kernel_widths[index] <= attention::widest_fused) {
        family.measure_rows = kernel("measure_rows");
        family.backward_fused = kernel("backward_fused");
        family.join_pieces = kernel("join_pieces");
      }
    }
  }
}

AttentionBuffers AttentionLauncher::buffers(const AttentionShape& shape,
                                            const AttentionOptions& options,
                                            const AttentionFeatures* features) {
  const AttentionProblem problem(shape, options, features);
  check_sizes(problem);
  return {
      .saved = static_cast<std::size_t>(problem.all_padded_queries() + attention::counter_words),
      .scratch = problem.scratch().size,
      .workspace = problem.workspace().size};
}

void AttentionLauncher::prepare(const AttentionShape& shape, const AttentionTensors& tensors,
                                const AttentionGradients* gradients,
                                const AttentionOptions& options,
                                std::vector<LazyKernel*> others) const {
  const AttentionProblem problem(shape, options, nullptr);
  Call(*this, problem, tensors, gradients).load_kernels(std::move(others));
}

std::vector<LazyKernel*> AttentionLauncher::forward_kernels(
    const AttentionShape& shape, const AttentionFeatures& features) const {
  const AttentionOptions options;
  const AttentionProblem problem(shape, options, &features);
  const Family& family = families_[static_cast<std::size_t>(shape.dtype)][problem.width_index()];
  const std::size_t kind = problem.has_extras() ? 1 : 0;
  std::vector kernels{family.forward[kind].get(), family.decode[kind].get(),
                      family.join_splits.get()};
  std::erase(kernels, nullptr);
  return kernels;
}

void AttentionLauncher::forward(const AttentionShape& shape, const AttentionTensors& tensors,
                                const AttentionOptions& options,
                                const AttentionFeatures* features) const {
  const AttentionProblem problem(shape, options, features);
  Call(*this, problem, tensors, nullptr).forward();
}

void AttentionLauncher::backward(const AttentionShape& shape, const AttentionTensors& tensors,
                                 const AttentionGradients& gradients,
                                 const AttentionOptions& options,
                                 const AttentionFeatures* features) const {
  const AttentionProblem problem(shape, options, features);
  Call(*this, problem, tensors, &gradients).backward();
}

void AttentionLauncher::append(const AttentionShape& shape, const AttentionTensors& tensors,
                               const NewTokens& tokens, const AttentionOptions& options,
                               const AttentionFeatures& features) const {
  const AttentionProblem problem(shape, options, &features);
  const int device = check_append(problem, tensors, tokens);
  const Rotary rotary = tokens.rotary.value_or(Rotary{});
  const attention::AppendArguments arguments{
      .sources = {matrix_of(tokens.rotary ? tensors.q : HeadTensor{}, shape.head_size),
                  matrix_of(tokens.k, shape.head_size), matrix_of(tokens.v, problem.value_size())},
      .destinations = {matrix_of(rotary.q, shape.head_size), matrix_of(tensors.k, shape.head_size),
                       matrix_of(tensors.v, problem.value_size())},
      .cache = cache_index(problem),
      .sequences = static_cast<int>(shape.batch),
      .query_heads = static_cast<int>(shape.heads),
      .key_heads = static_cast<int>(problem.key_heads()),
      .queries = static_cast<int>(shape.queries),
      .cosines = rotary.cos,
      .sines = rotary.sin,
      .positions = static_cast<int>(std::min(rotary.positions, longest_sequence * 2)),
      .pairs = static_cast<int>(rotary.size / 2),
      .interleaved = rotary.interleaved,
      .queries_advance = rotary.queries_advance};
  const std::int64_t rows = std::max(problem.key_heads() * arguments.cache.appended,
                                     tokens.rotary ? shape.heads * shape.queries : 0);
  const std::int64_t blocks =
      pieces(shape.batch * rows * problem.widest() / 8, attention::append_threads);
  if (blocks > 0) {
    const DeviceScope scope(device);
    append_[static_cast<std::size_t>(shape.dtype)]->on(device).launch(
        {.grid = {blocks, 3}, .block = attention::append_threads, .stream = options.stream},
        arguments);
  }
}

}  // namespace opforge::internal
