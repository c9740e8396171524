#include "ops/attention/pass_arguments.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace opforge::internal {
namespace {

using attention::Arguments;
using attention::Pass;

int narrow(std::int64_t checked) {
  return static_cast<int>(checked);
}

attention::LogSums log_sums_of(const QueryValues& values) {
  return {values.data, values.batch_stride, values.head_stride};
}

}  // namespace

attention::Matrix matrix_of(const HeadTensor& tensor, std::int64_t size) {
  return {const_cast<void*>(tensor.data), tensor.batch_stride, tensor.head_stride,
          tensor.token_stride, narrow(size)};
}

attention::CacheIndex cache_index(const AttentionProblem& problem) {
  const std::optional<CacheIndex>& cache = problem.features().cache;
  if (!cache) {
    return {};
  }
  return {cache->lengths,         cache->starts,
          cache->slots,           cache->pages,
          cache->pages_stride,    narrow(cache->page_size),
          narrow(cache->count),   narrow(problem.shape().keys),
          narrow(cache->appended)};
}

PassArguments::PassArguments(const AttentionProblem& problem, const AttentionTensors& tensors,
                             const AttentionGradients* gradients, int device, int multiprocessors)
    : problem_(problem),
      tensors_(tensors),
      gradients_(gradients),
      multiprocessors_(multiprocessors) {
  if (const AttentionOptions& options = problem.options(); options.layout) {
    jobs_ = BlockLayout::of(*options.layout)
                .jobs(problem.is_lower_triangular(), problem.group(), device, options.stream);
  }
}

Arguments PassArguments::of(Pass pass) const {
  Arguments arguments{};
  add_sizes(arguments, rows_are_keys(pass));
  add_terms(arguments);
  add_tensors(arguments, pass);
  add_jobs(arguments, pass);
  return arguments;
}

attention::PackingArguments PassArguments::of_packing() const {
  const PackedSequences packed = problem_.features().packed.value_or(PackedSequences{});
  const auto list = [&](bool by_keys) {
    return attention::PackingArguments::List{nullptr, narrow(problem_.job_count(by_keys)),
                                             jobs_ ? (*jobs_)[by_keys ? 1 : 0].count : 0};
  };
  return {.query_starts = packed.query_starts,
          .key_starts = packed.key_starts,
          .sequences = narrow(packed.count),
          .queries = narrow(problem_.shape().queries),
          .keys = narrow(problem_.shape().keys),
          .lists = {list(false), list(true)},
          .jobs_shorten = problem_.after() < attention::unbounded || jobs_.has_value()};
}

void PassArguments::add_sizes(Arguments& arguments, bool by_keys) const {
  const AttentionShape& shape = problem_.shape();
  arguments.cache = cache_index(problem_);
  arguments.sequences = narrow(problem_.sequences());
  arguments.query_heads = narrow(shape.heads);
  arguments.group = problem_.group();
  arguments.queries = narrow(shape.queries);
  arguments.keys = narrow(shape.keys);
  arguments.padded_queries = narrow(problem_.padded_queries());
  arguments.before = by_keys ? problem_.after() : problem_.before();
  arguments.after = by_keys ? problem_.before() : problem_.after();
  arguments.at_bottom_right = problem_.features().alignment == Alignment::bottom_right;
  arguments.has_ignored_keys = problem_.has_ignored_keys();

  // A causal mask can part the halves of a block of 128.
  int box = attention::job_rows / 2;
  if (const std::optional<Layout>& layout = problem_.options().layout) {
    box = std::gcd(box, BlockLayout::of(*layout).block_size());
  }
  arguments.box_strips =
      std::gcd(box, problem_.is_paged() ? arguments.cache.page_size : 0) / attention::strip_size;
}

void PassArguments::add_terms(Arguments& arguments) const {
  const AttentionOptions& options = problem_.options();
  const AttentionFeatures& features = problem_.features();
  arguments.scale =
      static_cast<float>(options.scale.value_or(1 / std::sqrt(problem_.shape().head_size)));
  arguments.inverse_scale = 1 / arguments.scale;
  arguments.softcap = static_cast<float>(features.softcap);
  arguments.slopes = features.alibi_slopes;
  arguments.slopes_stride = features.alibi_stride;
  arguments.sinks = features.sinks;
  arguments.key_bias = options.key_bias;
  std::size_t addends = 0;
  for (const auto& [data, batch, head, query, key] : {options.mask, options.bias}) {
    if (data != nullptr) {
      arguments.addends[addends++] = {data, batch, head, query, key};
    }
  }
  arguments.keep_share = static_cast<float>(1 - options.dropout);
  if (options.dropout > 0) {
    arguments.seed = reinterpret_cast<const unsigned long long*>(options.device_seed);
    const auto threshold = std::min(std::lround(options.dropout * 0x10000), 0xffffL);
    for (int bit = 0; bit < attention::drop_bits; ++bit) {
      arguments.drop_threshold[bit] = (threshold >> bit & 1) != 0 ? ~0U : 0;
    }
  }
}

void PassArguments::add_tensors(Arguments& arguments, Pass pass) const {
  const AttentionFeatures& features = problem_.features();
  const auto like_keys = [&](const HeadTensor& tensor) {
    return matrix_of(tensor, problem_.shape().head_size);
  };
  const auto like_values = [&](const HeadTensor& tensor) {
    return matrix_of(tensor, problem_.value_size());
  };
  const bool by_keys = rows_are_keys(pass);
  attention::Matrix* of_queries = by_keys ? arguments.columns : arguments.rows;
  attention::Matrix* of_keys = by_keys ? arguments.rows : arguments.columns;
  of_queries[0] = like_keys(tensors_.q);
  of_keys[0] = like_keys(tensors_.k);
  of_keys[1] = like_values(tensors_.v);
  arguments.log_sums = tensors_.saved;
  if (gradients_ == nullptr) {
    arguments.results[0] = like_values(tensors_.out);
    arguments.natural_log_sums = log_sums_of(features.log_sums);
    arguments.empty_log_sum = features.empty_log_sum;
    return;
  }
  of_queries[1] = like_values(gradients_->out);
  arguments.statistics = reinterpret_cast<attention::Statistics*>(gradients_->workspace);
  if (by_keys) {
    arguments.results[0] = like_keys(gradients_->k);
    arguments.results[1] = like_values(gradients_->v);
  } else {
    arguments.output = like_values(tensors_.out);
    arguments.results[0] = like_keys(gradients_->q);
    arguments.score_gradients = gradients_->scores;
    arguments.log_sum_gradients = log_sums_of(features.log_sum_gradients);
    arguments.sink_gradients = features.sink_gradients;
  }
}

void PassArguments::add_jobs(Arguments& arguments, Pass pass) const {
  const bool by_keys = rows_are_keys(pass);
  const bool is_decoding = pass == Pass::decode;
  arguments.row_heads =
      narrow(by_keys || is_decoding ? problem_.key_heads() : problem_.shape().heads);
  arguments.planes = narrow(problem_.shape().batch * arguments.row_heads);
  arguments.job_count =
      narrow(is_decoding ? problem_.decoding_jobs() : problem_.job_count(by_keys));
  double longest_share =
      (problem_.after() < attention::unbounded ? 2.0 : 1.0) / std::max(arguments.job_count, 1);
  if (jobs_) {
    const BlockLayout::Jobs& jobs = (*jobs_)[by_keys ? 1 : 0];
    arguments.jobs = jobs.jobs;
    arguments.entries = jobs.entries;
    arguments.jobs_head_stride = jobs.head_stride;
    arguments.entries_member_stride = jobs.member_stride;
    arguments.narrows_entries = problem_.narrows_entries();
    arguments.has_ignored_keys |= by_keys && jobs.has_idle_rows;
    longest_share = jobs.longest_share;
  }
  if (problem_.features().packed) {
    // The lengths are not known here. Some sequence is mostly twice as long as the usual one.
    longest_share *= 2;
  }
  if (pass == Pass::fused) {
    // The fewer jobs of one plane run at once, the less they wait for each other's sums of dQ.
    longest_share *= 2;
  }
  // The fewer planes go together, the more of their columns stay in the L2 cache. But a group
  // should last as long as its longest job, or that would run on alone.
  arguments.planes_together =
      std::min(static_cast<int>(std::ceil(multiprocessors_ * longest_share)), arguments.planes);
  if (pass == Pass::fused) {
    // A plane's Q, dO and sums of dQ are large with grouped heads. Jobs that take turns need more
    // planes to keep busy.
    constexpr std::int64_t cache_bytes = 50 << 20;
    const std::int64_t bytes = 8 * problem_.group() * problem_.shape().queries * problem_.width();
    const std::int64_t fitting =
        std::max<std::int64_t>(cache_bytes / bytes, problem_.features().deterministic ? 9 : 3);
    arguments.planes_together = narrow(std::min<std::int64_t>(arguments.planes_together, fitting));
  }
}

}  // namespace opforge::internal
