#pragma once

#include "ops/attention/work.cuh"

// Which job a thread block does, and which columns come at each of its steps.

namespace opforge::attention {

/// Reads a job from the schedule, or works it out for dense attention.
template <Pass ThePass, int Step, int Parts>
class JobReader {
 public:
  __device__ JobReader(const Arguments& arguments, int index) {
    const int parts = is_decoding ? arguments.splits : Parts;
    part_ = index % parts;
    int plane = 0;
    int rank = 0;
    unfold(arguments, index / parts, plane, rank);
    rank = find_place(arguments, plane, rank);
    if (rank < 0) {
      return;
    }
    const Sequence& sequence = place_.sequence;
    if (!is_decoding && arguments.jobs != nullptr && sequence.columns.span.length > 0) {
      job_ = arguments.jobs + place_.head * arguments.jobs_head_stride + rank;
      first_ = job_->first_entry;
      count_ = job_->entry_count;
    } else {
      // Under a causal mask, late queries and early keys have the most to do.
      const int last = (sequence.rows.span.length - 1) / job_rows;
      first_row_ = is_decoding ? rank : (by_keys ? rank : last - rank) * job_strips;
      Span seen = strips_seen(arguments, first_row_);
      if constexpr (is_decoding) {
        const int share = (seen.length + parts * strips - 1) / (parts * strips) * strips;
        seen = {seen.first + part_ * share, clamped(seen.length - part_ * share, 0, share)};
      }
      first_ = seen.first;
      count_ = seen.length;
    }
    // A layout's job may lie past the end of a short sequence.
    const bool is_idle = job_ != nullptr ? strip(0) == no_strip && !has_rows() : first_row_ < 0;
    steps_ = is_idle ? -1 : (count_ + strips - 1) / strips * (by_keys ? arguments.group : 1);
  }

  /// One that is no job.
  JobReader() = default;

  /// Negative if it is no job.
  [[nodiscard]] __device__ int steps() const { return steps_; }
  [[nodiscard]] __device__ int part() const { return part_; }
  [[nodiscard]] __device__ const Place& place() const { return place_; }
  /// Of dense attention: the first strip of rows, and the strips of columns.
  [[nodiscard]] __device__ int first_row() const { return first_row_; }
  [[nodiscard]] __device__ Span columns() const { return {static_cast<int>(first_), count_}; }

  /// The job's strip of rows at this place.
  [[nodiscard]] __device__ int strip(int place) const {
    return job_ == nullptr ? first_row_ + place
                           : within(job_->strips[place], place_.sequence.rows.span.length);
  }
  [[nodiscard]] __device__ Task<ThePass> task(int place) const {
    return {&place_, part_, strip(place), steps_};
  }

  /// A group's heads take turns in the steps. The lane gets the strip at its place.
  [[nodiscard]] __device__ Columns<Step> step(const Arguments& arguments, int step) const {
    const int member = by_keys ? step % arguments.group : 0;
    const int first = (by_keys ? step / arguments.group : step) * strips;
    // In the fused pass all jobs start at the last queries, so that each can follow the one before.
    const int index =
        (ThePass == Pass::fused ? count_ - strips - first : first) + lane_index() % strips;
    if (index < 0 || index >= count_) {
      return {no_entry, member};
    }
    return {job_ == nullptr ? dense_entry(arguments, static_cast<int>(first_) + index)
                            : listed_entry(arguments, index, member),
            member};
  }

  /// Whether the key in the column `first` plus the lane's index exists, and none of the job's
  /// queries attends to it.
  [[nodiscard]] __device__ bool ignores(const Arguments& arguments, const Columns<Step>& columns,
                                        int first) const {
    const Sequence& sequence = place_.sequence;
    const Entry its = __shfl_sync(all_lanes, columns.entry, (first + lane_index()) / strip_size);
    const int key = static_cast<int>(its >> job_strips) * strip_size + lane_index() % strip_size;
    if (key >= sequence.columns.span.length) {
      return false;
    }
    if (arguments.key_bias != nullptr &&
        key_biases_of(arguments, sequence.index, sequence.columns)[key] < lowest_term) {
      return true;
    }
    // The strips of rows that the entry leaves may each see only a part of its strip.
    const bool by_strips = !is_decoding && job_ != nullptr && arguments.narrows_entries;
    const int last = sequence.rows.span.length - 1;
#pragma unroll 1
    for (unsigned left = its & 0xff; left != 0; left &= by_strips ? left - 1 : 0) {
      const int row = by_strips ? job_->strips[__ffs(static_cast<int>(left)) - 1] * strip_size : 0;
      if (key >= sequence.first_seen(arguments, row) &&
          key < sequence.end_seen(arguments, by_strips ? min(row + strip_size - 1, last) : last)) {
        return false;
      }
    }
    return true;
  }

  /// The columns that a dense job has, given its first strip of rows.
  [[nodiscard]] __device__ Span strips_seen(const Arguments& arguments, int first_strip) const {
    constexpr int copied = is_decoding ? 1 : box_strips;
    constexpr int unit = ThePass == Pass::fused ? strips : copied;
    const Sequence& sequence = place_.sequence;
    const int first_row = first_strip * strip_size;
    const int last_row = first_row + (is_decoding ? strip_size : job_rows) - 1;
    const int last_token =
        min(Task<ThePass>::token_of(arguments, last_row), sequence.rows.span.length - 1);
    const int first =
        max(sequence.first_seen(arguments, Task<ThePass>::token_of(arguments, first_row)), 0);
    const int end = sequence.end_seen(arguments, last_token);
    const int first_unit = first / (unit * strip_size);
    const int units = end > first ? (end - 1) / (unit * strip_size) + 1 - first_unit : 0;
    return {first_unit * unit, units * unit};
  }

 private:
  static constexpr int strips = Step / strip_size;
  static constexpr bool by_keys = rows_are_keys(ThePass);
  static constexpr bool is_decoding = ThePass == Pass::decode;
  /// The most that the copy engine takes at once.
  static constexpr int box_strips = job_strips / 2;

  /// Within a group of planes, every plane's longest job comes before any's second longest. The
  /// group that is short of planes goes first, so that the last one's long jobs start early.
  __device__ static void unfold(const Arguments& arguments, int index, int& plane, int& rank) {
    const int together = arguments.planes_together;
    const int odd_planes = arguments.planes % together;
    const bool in_odd_group = index < odd_planes * arguments.job_count;
    const int planes = in_odd_group ? odd_planes : together;
    const int within = in_odd_group ? index : index - odd_planes * arguments.job_count;
    const int group = within / (planes * arguments.job_count);
    plane = (in_odd_group ? 0 : odd_planes) + group * planes + within % planes;
    rank = within / planes - group * arguments.job_count;
  }

  /// Returns the job's rank within its sequence.
  __device__ int find_place(const Arguments& arguments, int plane, int rank) {
    const int batch = plane / arguments.row_heads;
    const int head = plane % arguments.row_heads;
    const int query_head = by_keys || is_decoding ? head * arguments.group : head;
    place_.head = by_keys ? head : query_head;
    place_.column_head = by_keys ? query_head : query_head / arguments.group;
    place_.first_query = static_cast<long long>(batch * arguments.query_heads + query_head) *
                         arguments.padded_queries;
    int index = batch;
    Segment queries{batch, {0, arguments.queries}};
    Segment keys{batch, {0, arguments.keys}};
    if (!is_decoding && arguments.packed != nullptr) {
      const PackedJob job = arguments.packed[rank];
      index = job.sequence > arguments.sequences ? -1 : job.sequence - 1;
      rank = job.rank;
      queries.span = job.queries;
      keys.span = job.keys;
      place_.first_query += (job.queries.first / job_rows + job.sequence) * job_rows;
    }
    place_.is_padding = index < 0;
    place_.sequence = Sequence::of<ThePass>(arguments, index, queries, keys);
    return rank;
  }

  /// A box is kept or dropped whole.
  __device__ static int within(int strip, int length) {
    return strip / box_strips * box_strips * strip_size < length ? strip : no_strip;
  }
  [[nodiscard]] __device__ bool has_rows() const {
    return __any_sync(all_lanes, strip(lane_index() % job_strips) != no_strip);
  }

  /// The first strip of rows that sees any of a strip of columns, and the last.
  [[nodiscard]] __device__ int first_seeing(const Arguments& arguments, int strip) const {
    return strip + ((-place_.sequence.shift - arguments.after) >> 4);
  }
  [[nodiscard]] __device__ int last_seeing(const Arguments& arguments, int strip) const {
    return strip + ((strip_size - 1 - place_.sequence.shift + arguments.before) >> 4);
  }

  [[nodiscard]] __device__ Entry dense_entry(const Arguments& arguments, int strip) const {
    const int first = clamped(first_seeing(arguments, strip) - first_row_, 0, job_strips);
    const int end = clamped(last_seeing(arguments, strip) + 1 - first_row_, 0, job_strips);
    const unsigned rows = is_decoding ? 1 : ((1U << end) - 1) & ~0U << first;
    return static_cast<Entry>(strip) << job_strips | rows;
  }

  [[nodiscard]] __device__ Entry listed_entry(const Arguments& arguments, int index,
                                              int member) const {
    Entry entry = arguments.entries[first_ + index + member * arguments.entries_member_stride];
    const auto strip = static_cast<int>(entry >> job_strips);
#pragma unroll 1
    for (int place = 0; place < (arguments.narrows_entries ? job_strips : 0); ++place) {
      const int rows = job_->strips[place];
      if (rows < first_seeing(arguments, strip) || rows > last_seeing(arguments, strip) ||
          rows * strip_size >= place_.sequence.rows.span.length) {
        entry &= ~(1U << place);
      }
    }
    return within(strip, place_.sequence.columns.span.length) == no_strip ? no_entry : entry;
  }

  Place place_{};
  const Job* job_ = nullptr;
  int part_ = 0;
  int steps_ = -1;
  unsigned first_ = 0;
  int count_ = 0;
  int first_row_ = 0;
};

}  // namespace opforge::attention
