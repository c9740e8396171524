#pragma once

#include "ops/transformer_inference/heads.cuh"
#include "ops/transformer_inference/key_sweep.cuh"

// Attention in `step`. See AttentionTeams.

namespace opforge::decoder {

template <int Most>
struct Joined {
  float sum = 0;
  float largest = lowest_score;
  float total = 0;

  /// Of `count` parts, `stride` floats apart. `load` reads from there.
  template <typename Load>
  __device__ Joined(const float* part, int count, int stride, int column, int size,
                    const Load& load) {
    float2 statistics[Most];
    float sums[Most];
#pragma unroll
    for (int at = 0; at < Most; ++at) {
      const float* own = part + at * stride;
      statistics[at] =
          at < count ? load(reinterpret_cast<const float2*>(own + size)) : float2{lowest_score, 0};
      sums[at] = at < count ? load(own + column) : 0;
      largest = fmaxf(largest, statistics[at].x);
    }
#pragma unroll
    for (int at = 0; at < Most; ++at) {
      const float factor = device::power_of_two(statistics[at].x - largest);
      sum += sums[at] * factor;
      total += statistics[at].y * factor;
    }
  }
};

/// One team's item. All of a block's teams pass the same barriers, even one that has no item.
template <typename T, int Width>
class Item {
 public:
  __device__ Item(const Phase& phase, const StepArguments& arguments, char* room, int index,
                  int splits, int slot)
      : phase_(phase),
        arguments_(arguments),
        room_(room + (warp_index() >> teams().warps_shift) * teams().team_bytes(size())),
        index_(index),
        splits_(splits),
        slot_(slot) {
    const int of_splits = small_quotient(index, splits);
    const int of_shares = small_quotient(of_splits, teams().shares);
    const int first = (of_splits - of_shares * teams().shares) * teams().heads_together;
    split_ = index - of_splits * splits;
    sequence_ = small_quotient(of_shares, model().key_heads);
    key_head_ = of_shares - sequence_ * model().key_heads;
    first_head_ = key_head_ * teams().group + first;
    heads_ = exists() ? min(teams().heads_together, teams().group - first) : 0;
    appends_ = exists() && first + split_ == 0;
  }

  /// `wait()` comes before anything of this step is read.
  template <typename Wait>
  __device__ void run(const Wait& wait) const {
    const Attention& attention = phase_.attention;
    using Sweep = KeySweep<T, Width>;
    int first = 0;
    int end = 0;
    if (exists()) {
      const int padding = min(max(sequences().padding[sequence_], 0), slot_);
      const int oldest = max(padding, slot_ + 1 - attention.window);
      const int each_split = splits_ == 1 ? slot_ - oldest + 1 : (slot_ - oldest) / splits_ + 1;
      first = oldest + split_ * each_split;
      end = min(first + each_split, slot_ + 1);
    }
    Sweep sweep({cache(attention.keys), cache(attention.values), size(), end, slot_});
    first += team_warp() * Sweep::turn_keys;
    sweep.start(first);
    if (exists()) {
      fill_angles(angles(), attention, Place{sequence_, slot_}.position(sequences()), team_thread(),
                  team_threads());
    }
    wait();
    prepare_heads();

    sweep.run(team_warps() * Sweep::turn_keys, head(min(lane_row(), heads_ - 1)), head(heads_),
              attention.scale, model().attention_softcap);
    sweep.store(lane_row() < heads_
                    ? warps_parts() +
                          (team_warp() * teams().heads_together + lane_row()) * part_floats()
                    : nullptr);
    append();
    sync_workers();
    join_warps();
    if (splits_ > 1) {
      join_splits();
    }
  }

 private:
  [[nodiscard]] __device__ const Model& model() const { return arguments_.model; }
  [[nodiscard]] __device__ const Sequences& sequences() const { return arguments_.sequences; }
  [[nodiscard]] __device__ const AttentionTeams& teams() const { return arguments_.teams; }
  [[nodiscard]] __device__ bool exists() const { return sequence_ < sequences().batch; }
  [[nodiscard]] __device__ int size() const { return model().head_size; }
  [[nodiscard]] __device__ int team_warps() const { return 1 << teams().warps_shift; }
  [[nodiscard]] __device__ int team_threads() const { return team_warps() * warp_threads; }
  [[nodiscard]] __device__ int team_thread() const { return thread_index() & (team_threads() - 1); }
  [[nodiscard]] __device__ int team_warp() const { return team_thread() / warp_threads; }
  [[nodiscard]] __device__ int part_floats() const { return AttentionTeams::part_floats(size()); }
  /// From one warp's or split's parts to the next one's.
  [[nodiscard]] __device__ int parts_stride() const {
    return teams().heads_together * part_floats();
  }

  [[nodiscard]] __device__ float2* angles() const { return reinterpret_cast<float2*>(room_); }
  /// The queries, and then the key and the value.
  [[nodiscard]] __device__ T* head(int nth) const {
    return reinterpret_cast<T*>(room_ + AttentionTeams::angles_bytes(size())) + nth * size();
  }
  [[nodiscard]] __device__ float* warps_parts() const {
    return reinterpret_cast<float*>(head(teams().heads_together + 2));
  }
  [[nodiscard]] __device__ T* cache(void* array) const {
    return static_cast<T*>(array) + cache_offset(model(), sequences(), sequence_, key_head_);
  }

  /// Calls `visit(head, column)` for the thread's share of `count` heads, in steps of `Step`.
  template <int Step, typename Visit>
  __device__ void for_elements(int count, const Visit& visit) const {
#pragma unroll 1
    for (int at = team_thread() * Step; at < count * Width; at += team_threads() * Step) {
      if (at % Width < size()) {
        visit(at / Width, at % Width);
      }
    }
  }

  __device__ void prepare_heads() const {
    const Attention& attention = phase_.attention;
    const T* row = static_cast<const T*>(phase_.input) + sequence_ * phase_.inputs;
    for_elements<vector_size>(exists() ? heads_ + 2 : 0, [&](int nth, int column) {
      const int of_cached = nth == heads_ ? model().first_key : model().first_value;
      const int start = nth < heads_ ? 0 : of_cached;
      const int index = nth < heads_ ? first_head_ + nth : key_head_;
      start_copy(head(nth) + column, row + start + index * model().head_stride + column);
    });
    await_copies();
    sync_workers();
    if (attention.pairs > 0 || attention.norms[0].kind != Norm::Kind::none) {
#pragma unroll 1
      for (int nth = team_warp(); exists() && nth <= heads_; nth += team_warps()) {
        prepare_head<T, Width>(head(nth), head(nth), model(), attention, nth == heads_, angles());
      }
      sync_workers();
    }
  }

  __device__ void append() const {
    const Attention& attention = phase_.attention;
    for_elements<vector_size>(appends_ ? 2 : 0, [&](int nth, int column) {
      T* place = cache(nth == 0 ? attention.keys : attention.values);
      Vector<T>::load(head(heads_ + nth) + column, 0)
          .store(place + static_cast<long long>(slot_) * size() + column, 0);
    });
  }

  template <int Most>
  __device__ void write(int nth, int column, const Joined<Most>& joined) const {
    T* row = static_cast<T*>(phase_.output) + sequence_ * phase_.outputs;
    row[(first_head_ + nth) * size() + column] =
        device::from_float<T>(__fdividef(joined.sum, joined.total));
  }

  __device__ void join_warps() const {
    for_elements<1>(heads_, [&](int nth, int column) {
      const Joined<worker_warps> joined(warps_parts() + nth * part_floats(), team_warps(),
                                        parts_stride(), column, size(),
                                        [](const auto* place) { return *place; });
      if (splits_ == 1) {
        write(nth, column, joined);
        return;
      }
      float* part = arguments_.parts + index_ * parts_stride() + nth * part_floats();
      part[column] = joined.sum;
      if (column == 0) {
        part[size()] = joined.largest;
        part[size() + 1] = joined.total;
      }
    });
  }

  /// The last block to get here joins them, in their own order. Its team is the whole block.
  __device__ void join_splits() const {
    __shared__ bool is_last;
    sync_workers();
    if (threadIdx.x == 0) {
      __threadfence();
      is_last = atomicInc(arguments_.parts_there + index_ - split_, splits_ - 1) == splits_ - 1;
      __threadfence();
    }
    sync_workers();
    const float* parts = arguments_.parts + (index_ - split_) * parts_stride();
    for_elements<1>(is_last ? heads_ : 0, [&](int nth, int column) {
      write(nth, column,
            Joined<most_splits>(parts + nth * part_floats(), splits_, parts_stride(), column,
                                size(), [](const auto* place) { return __ldcg(place); }));
    });
  }

  const Phase& phase_;
  const StepArguments& arguments_;
  char* room_;
  int index_;
  int splits_;
  int slot_;
  int split_;
  int sequence_;
  int key_head_;
  int first_head_;
  int heads_;
  bool appends_;
};

__device__ inline int splits_of(const Phase& phase, const AttentionTeams& teams, int slot) {
  return min((min(slot, phase.attention.window - 1) >> teams.keys_shift) + 1, teams.most_splits);
}

__device__ inline int items_of(const Phase& phase, const StepArguments& arguments, int slot) {
  return arguments.sequences.batch * arguments.model.key_heads * arguments.teams.shares *
         splits_of(phase, arguments.teams, slot);
}

template <typename T, int Width>
__device__ void attend(const Phase& phase, const StepArguments& arguments, int slot, char* room) {
  const int shift = arguments.teams.warps_shift;
  const auto blocks = static_cast<int>(gridDim.x);
  const int block = first_own(phase);
#pragma unroll 1
  for (int first = block; first < items_of(phase, arguments, slot);
       first += blocks * (worker_warps >> shift)) {
    const int index = first + (warp_index() >> shift) * blocks;
    const int splits = splits_of(phase, arguments.teams, slot);
    Item<T, Width>(phase, arguments, room, index, splits, slot).run([&] {
      if (first == block) {
        sync_workers_and_writers();
      }
    });
  }
}

}  // namespace opforge::decoder
