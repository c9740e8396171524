#pragma once

#include <array>

#include "opforge/attention.hpp"
#include "ops/attention/arguments.hpp"
#include "ops/call/size.hpp"

namespace opforge::internal {

inline constexpr std::array kernel_widths = {64, 128, 256};

/// What follows from a call's sizes and settings, on any GPU. They must have been checked.
class AttentionProblem {
 public:
  /// A call without `features` has only the released buffers, and so the two plain passes.
  AttentionProblem(const AttentionShape& shape, const AttentionOptions& options,
                   const AttentionFeatures* features);

  /// `sequences` is 0 unless they are packed.
  static Size padded_queries(Size queries, Size sequences);
  static Size saved_floats(Size batch, Size heads, Size queries, Size sequences = 0);

  [[nodiscard]] const AttentionShape& shape() const { return shape_; }
  [[nodiscard]] const AttentionOptions& options() const { return options_; }
  [[nodiscard]] const AttentionFeatures& features() const { return features_; }

  [[nodiscard]] std::int64_t key_heads() const {
    return features_.key_heads.value_or(shape_.heads);
  }
  [[nodiscard]] int group() const {
    return key_heads() == 0 ? 1 : static_cast<int>(shape_.heads / key_heads());
  }
  [[nodiscard]] std::int64_t value_size() const {
    return features_.value_size.value_or(shape_.head_size);
  }
  [[nodiscard]] std::int64_t widest() const { return std::max(shape_.head_size, value_size()); }
  [[nodiscard]] std::size_t width_index() const;
  [[nodiscard]] bool is_wide() const { return width_index() == kernel_widths.size(); }
  [[nodiscard]] int width() const {
    return is_wide() ? attention::wide_part : kernel_widths[width_index()];
  }
  [[nodiscard]] std::int64_t sequences() const {
    return features_.packed ? features_.packed->count : shape_.batch;
  }
  [[nodiscard]] bool is_paged() const {
    return features_.cache && features_.cache->pages != nullptr;
  }
  [[nodiscard]] bool is_ragged() const { return features_.packed || features_.cache; }
  [[nodiscard]] std::int64_t padded_queries() const;
  [[nodiscard]] std::int64_t all_padded_queries() const {
    return shape_.batch * shape_.heads * padded_queries();
  }

  /// The keys that a query sees before and after its diagonal.
  [[nodiscard]] int before() const;
  [[nodiscard]] int after() const;
  /// Whether query i sees no key past key i, so that a layout's schedule can leave those out.
  [[nodiscard]] bool is_lower_triangular() const;
  /// Whether the kernels must fit a layout's entries to the lengths or the window.
  [[nodiscard]] bool narrows_entries() const;
  [[nodiscard]] bool has_ignored_keys() const;
  [[nodiscard]] bool has_extras() const;

  /// The jobs of one plane, or with packed sequences the most that there can be.
  [[nodiscard]] std::int64_t job_count(bool by_keys) const;
  /// Into how many splits the keys go at most. It is 0 unless the call suits the decoding kernel.
  [[nodiscard]] int most_splits() const;
  [[nodiscard]] std::int64_t decoding_jobs() const;
  /// Whether it would at some length, and whether it does at its own.
  [[nodiscard]] bool may_suit_fused_pass() const;
  [[nodiscard]] bool suits_fused_pass() const;

  /// Where the parts of `AttentionFeatures::scratch` start, in floats, and its size.
  struct Scratch {
    std::size_t split_log_sums;
    std::size_t size;
  };
  [[nodiscard]] Scratch scratch() const;
  /// The same for a backward pass's workspace, which starts with the statistics.
  struct Workspace {
    std::size_t counters;
    std::array<std::size_t, 2> packed_jobs;
    std::size_t pieces;
    std::size_t turns;
    std::size_t size;
  };
  [[nodiscard]] Workspace workspace() const;

 private:
  [[nodiscard]] std::int64_t shift() const;

  const AttentionShape& shape_;
  const AttentionOptions& options_;
  const AttentionFeatures& features_;
  bool has_features_;
};

}  // namespace opforge::internal
