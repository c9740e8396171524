#include "ops/attention/problem.hpp"

#include <algorithm>
#include <utility>

#include "ops/attention/block_layout.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

using attention::job_rows;
using attention::unbounded;

constexpr AttentionFeatures no_features{};
constexpr std::size_t floats_per_job = sizeof(attention::PackedJob) / sizeof(float);

int reach(std::optional<std::int64_t> window) {
  return static_cast<int>(std::min<std::int64_t>(window.value_or(unbounded), unbounded));
}

}  // namespace

AttentionProblem::AttentionProblem(const AttentionShape& shape, const AttentionOptions& options,
                                   const AttentionFeatures* features)
    : shape_(shape),
      options_(options),
      features_(features != nullptr ? *features : no_features),
      has_features_(features != nullptr) {}

Size AttentionProblem::padded_queries(Size queries, Size sequences) {
  // Each packed sequence starts a job of its own, and so does the padding at either end.
  return (sequences == 0 ? (queries + (job_rows - 1)) / job_rows
                         : queries / job_rows + sequences + 2) *
         job_rows;
}

Size AttentionProblem::saved_floats(Size batch, Size heads, Size queries, Size sequences) {
  return batch * heads * padded_queries(queries, sequences) + attention::counter_words;
}

std::int64_t AttentionProblem::padded_queries() const {
  return padded_queries(shape_.queries, features_.packed ? sequences() : 0).value();
}

std::size_t AttentionProblem::width_index() const {
  return std::ranges::lower_bound(kernel_widths, widest()) - kernel_widths.begin();
}

int AttentionProblem::before() const {
  return reach(features_.window_left);
}

int AttentionProblem::after() const {
  return options_.causal ? 0 : reach(features_.window_right);
}

std::int64_t AttentionProblem::shift() const {
  return features_.alignment == Alignment::bottom_right ? shape_.keys - shape_.queries : 0;
}

bool AttentionProblem::is_lower_triangular() const {
  return after() == 0 &&
         (features_.alignment == Alignment::top_left || (!is_ragged() && shift() == 0));
}

bool AttentionProblem::narrows_entries() const {
  return options_.layout &&
         (is_ragged() || before() < unbounded || (after() < unbounded && !is_lower_triangular()));
}

bool AttentionProblem::has_ignored_keys() const {
  if (options_.key_bias != nullptr || narrows_entries()) {
    return true;
  }
  if (!is_ragged()) {
    return shift() > before() || shape_.queries + shift() + after() < shape_.keys;
  }
  const bool is_square = features_.packed &&
                         features_.packed->query_starts == features_.packed->key_starts &&
                         shape_.queries == shape_.keys;
  return !is_square &&
         (features_.alignment == Alignment::bottom_right ? before() : after()) < unbounded;
}

bool AttentionProblem::has_extras() const {
  return options_.key_bias != nullptr || options_.mask.data != nullptr ||
         options_.bias.data != nullptr || options_.dropout > 0 || features_.softcap != 0 ||
         features_.alibi_slopes != nullptr;
}

std::int64_t AttentionProblem::job_count(bool by_keys) const {
  const std::int64_t rows = by_keys ? shape_.keys : shape_.queries;
  std::int64_t of_layout = 0;
  if (options_.layout) {
    const BlockLayout& layout = BlockLayout::of(*options_.layout);
    of_layout = pieces(
        std::int64_t{by_keys ? layout.columns() : layout.rows()} * layout.block_size(), job_rows);
  }
  return features_.packed ? rows / job_rows + sequences() * (of_layout + 1) + 2
                          : pieces(rows, job_rows);
}

std::int64_t AttentionProblem::decoding_jobs() const {
  return pieces(shape_.queries * group(), attention::strip_size);
}

int AttentionProblem::most_splits() const {
  // Each strip of rows reads all the keys, so with more than a few the ordinary kernel is faster.
  constexpr std::int64_t most_jobs = 4;
  constexpr std::int64_t shortest_split = 64;
  constexpr std::int64_t enough_warps = 8192;
  const std::int64_t warps = shape_.batch * key_heads() * decoding_jobs();
  if (!has_features_ || shape_.dtype == DType::fp32 || is_wide() || options_.layout ||
      options_.dropout > 0 || features_.packed || warps == 0 || decoding_jobs() > most_jobs ||
      shape_.keys < shortest_split * decoding_jobs() || warps > (1 << 24)) {
    return 0;
  }
  const std::int64_t seen =
      std::min<std::int64_t>(shape_.keys, before() + shape_.queries + after());
  const std::int64_t wanted = features_.splits > 0 ? features_.splits : pieces(enough_warps, warps);
  return static_cast<int>(
      std::min<std::int64_t>({wanted, pieces(seen, shortest_split), attention::most_splits}));
}

bool AttentionProblem::may_suit_fused_pass() const {
  return has_features_ && shape_.dtype != DType::fp32 && widest() <= attention::widest_fused &&
         !options_.layout && !has_extras() && !has_ignored_keys();
}

bool AttentionProblem::suits_fused_pass() const {
  // Below it, the traffic for dQ in fp32 costs more than two products save.
  const std::int64_t shortest = widest() <= 64 ? 1536 : 3072;
  const std::int64_t usual =
      std::min(shape_.queries, shape_.keys) / (features_.packed ? sequences() : 1);
  const std::int64_t length = std::min<std::int64_t>(usual, std::int64_t{before()} + after());
  return may_suit_fused_pass() && length >= shortest;
}

AttentionProblem::Scratch AttentionProblem::scratch() const {
  if (features_.packed) {
    return {0, floats_per_job * job_count(false)};
  }
  const std::size_t splits = shape_.batch * shape_.heads * shape_.queries * most_splits();
  return {splits * width(), splits * (width() + 1)};
}

AttentionProblem::Workspace AttentionProblem::workspace() const {
  std::size_t end = 2 * all_padded_queries();
  const auto take = [&](std::size_t floats) { return std::exchange(end, end + floats); };
  Workspace parts{};
  parts.counters = take(2 * std::size_t{attention::counter_words});
  for (const bool by_keys : {false, true}) {
    parts.packed_jobs[by_keys ? 1 : 0] =
        take(features_.packed ? floats_per_job * job_count(by_keys) : 0);
  }
  const std::size_t sums = suits_fused_pass() ? all_padded_queries() * width() : 0;
  // The copy engine adds whole lines of the cache fastest.
  constexpr std::size_t line = 32;
  take(sums == 0 ? 0 : -end % line);
  parts.pieces = take(sums);
  parts.turns = take(sums / attention::piece_floats);
  parts.size = end;
  return parts;
}

}  // namespace opforge::internal
