#include "ops/attention/block_layout.hpp"

#include <algorithm>
#include <functional>

#include "ops/host/checks.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("sparse_attn");
/// Counted in strips of 16 x 16 tokens, so that every index fits 32 bits.
constexpr std::int64_t most_kept = std::int64_t{1} << 30;

}  // namespace

BlockLayout::BlockLayout(std::span<const std::uint8_t> blocks, int heads, int rows, int columns,
                         int block_size)
    : heads_(heads),
      rows_(rows),
      columns_(columns),
      block_size_(block_size),
      kept_(std::ssize(blocks) - std::ranges::count(blocks, 0)) {
  if (block_size != 16 && block_size != 32 && block_size != 64 && block_size != 128) {
    checks.refuse("the block size is {}, and must be 16, 32, 64 or 128", block_size);
  }
  if (std::min({heads, rows, columns}) < 1 ||
      std::max(rows, columns) > longest_sequence / block_size ||
      static_cast<double>(heads) * rows * columns != static_cast<double>(blocks.size())) {
    checks.refuse(
        "a layout of [{}, {}, {}] cannot have {} blocks. None may be 0, and a side covers at most "
        "{} tokens.",
        heads, rows, columns, blocks.size(), longest_sequence);
  }
  if (kept_ * (block_size / 16) * (block_size / 16) > most_kept) {
    checks.refuse("the layout keeps {} blocks of {}, and the limit is {} of 16", kept_, block_size,
                  most_kept);
  }
  const std::size_t head_size = blocks.size() / heads;
  const bool all_alike = std::equal(blocks.begin() + head_size, blocks.end(), blocks.begin());
  by_head_.assign(all_alike ? 1 : heads, BlockRows(rows));
  auto block = blocks.begin();
  for (BlockRows& head : by_head_) {
    for (std::vector<int>& row : head) {
      for (int column = 0; column < columns; ++column) {
        if (*block++ != 0) {
          row.push_back(column);
        }
      }
    }
  }
}

std::shared_ptr<BlockLayout> BlockLayout::corner(std::int64_t length) {
  const std::int64_t wanted = pieces(length, block_size_);
  if (wanted == 0 || wanted >= std::min(rows_, columns_)) {
    return std::static_pointer_cast<BlockLayout>(shared_from_this());
  }
  const auto side = static_cast<int>(wanted);
  return corners_.get(side, [&] {
    std::vector<std::uint8_t> blocks(std::size_t{1} * heads_ * side * side);
    for (std::int64_t line = 0; line < heads_ * wanted; ++line) {
      for (const int column : rows_of(static_cast<int>(line / side))[line % side]) {
        if (column < side) {
          blocks[line * side + column] = 1;
        }
      }
    }
    return std::make_shared<BlockLayout>(blocks, heads_, side, side, block_size_);
  });
}

void BlockLayout::check_fits(const AttentionShape& shape, bool is_packed) const {
  if (is_packed) {
    if (heads_ != 1 && heads_ != shape.heads) {
      checks.refuse("the layout has {} heads, and q has {}", heads_, shape.heads);
    }
    return;
  }
  const auto blocks_for = [&](std::int64_t length) {
    return (length + block_size_ - 1) / block_size_;
  };
  if ((heads_ != 1 && heads_ != shape.heads) || rows_ != blocks_for(shape.queries) ||
      columns_ != blocks_for(shape.keys)) {
    checks.refuse(
        "the layout is [{}, {}, {}] in blocks of {}, and q of [{}, {}, {}, {}] with {} keys needs "
        "[{}, {}, {}]",
        heads_, rows_, columns_, block_size_, shape.batch, shape.heads, shape.queries,
        shape.head_size, shape.keys, shape.heads, blocks_for(shape.queries),
        blocks_for(shape.keys));
  }
}

template <typename T>
const T* BlockLayout::upload(const std::vector<T>& values, int device) {
  memory_.push_back(std::make_unique<DeviceMemory>(std::as_bytes(std::span(values)), device));
  return reinterpret_cast<const T*>(memory_.back()->data());
}

std::array<BlockLayout::Jobs, 2> BlockLayout::jobs(bool causal, int group, int device,
                                                   Stream stream) {
  share_with_graph(stream);
  const int members = by_head_.size() == 1 ? 1 : group;
  const std::scoped_lock lock(mutex_);
  if (const auto known = jobs_.find({causal, members, device}); known != jobs_.end()) {
    return known->second;
  }
  if (kept_ * (block_size_ / 16) * (block_size_ / 16) * members > most_kept) {
    checks.refuse(
        "the layout keeps {} blocks of {}, and for groups of {} heads the limit is {} of 16", kept_,
        block_size_, members, most_kept / members);
  }
  Schedule by_queries;
  std::vector<BlockRows> transposes;
  for (const BlockRows& head : by_head_) {
    add_head(by_queries, head, columns_, block_size_, causal ? Side::up_to_diagonal : Side::all);
    transposes.push_back(transposed(head, columns_));
  }
  const Schedule by_keys = schedule_of_groups(transposes, members, rows_, block_size_,
                                              causal ? Side::from_diagonal : Side::all);
  const auto on_device = [&](const Schedule& schedule) {
    return Jobs{upload(schedule.jobs, device),
                upload(schedule.entries, device),
                schedule.job_count,
                by_head_.size() == 1 ? 0 : schedule.job_count,
                schedule.member_stride,
                schedule.longest_share,
                schedule.has_idle_rows};
  };
  const std::array made = {on_device(by_queries), on_device(by_keys)};
  return jobs_[{causal, members, device}] = made;
}

attention::BlockTable BlockLayout::table(bool of_transpose, int device, Stream stream) {
  share_with_graph(stream);
  const std::scoped_lock lock(mutex_);
  if (const auto known = tables_.find(device); known != tables_.end()) {
    return known->second[of_transpose ? 1 : 0];
  }
  std::vector<attention::KeptBlock> blocks;
  for (int line = 0; line < heads_ * rows_; ++line) {
    for (const int column : rows_of(line / rows_)[line % rows_]) {
      blocks.push_back({static_cast<int>(blocks.size()), line, column});
    }
  }
  const auto on_device = [&](int rows) {
    std::vector<int> starts;
    for (int line = 0; line <= heads_ * rows; ++line) {
      starts.push_back(std::ranges::lower_bound(blocks, line, {}, &attention::KeptBlock::line) -
                       blocks.begin());
    }
    return attention::BlockTable{upload(starts, device),
                                 upload(blocks, device),
                                 static_cast<int>(blocks.size()),
                                 heads_,
                                 rows,
                                 block_size_};
  };
  const attention::BlockTable plain = on_device(rows_);
  for (attention::KeptBlock& block : blocks) {
    block = {block.index, block.line / rows_ * columns_ + block.column, block.line % rows_};
  }
  std::ranges::stable_sort(blocks, {}, &attention::KeptBlock::line);
  const std::array made = {plain, on_device(columns_)};
  return (tables_[device] = made)[of_transpose ? 1 : 0];
}

}  // namespace opforge::internal
