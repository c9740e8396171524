#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "builder/runtime/capture.hpp"
#include "builder/runtime/device_memory.hpp"
#include "opforge/attention.hpp"
#include "ops/attention/schedule.hpp"
#include "ops/attention/table_arguments.hpp"
#include "support/memo.hpp"

namespace opforge::internal {

inline constexpr std::int64_t longest_sequence = std::int64_t{1} << 26;

/// See opforge::Layout. What the kernels need of it is made, and copied to a device, on first use.
/// A graph that is being captured on the stream of a use keeps it.
class BlockLayout : public GraphResource {
 public:
  BlockLayout(std::span<const std::uint8_t> blocks, int heads, int rows, int columns,
              int block_size);
  static BlockLayout& of(const Layout& layout) { return *layout.layout_; }
  static Layout wrap(std::shared_ptr<BlockLayout> layout) { return Layout(std::move(layout)); }

  [[nodiscard]] int heads() const { return heads_; }
  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] int block_size() const { return block_size_; }
  [[nodiscard]] std::int64_t kept_blocks() const { return kept_; }
  /// Its top left part, for a sequence that is shorter than it.
  std::shared_ptr<BlockLayout> corner(std::int64_t length);
  /// Throws unless it suits these heads, and has just the blocks for these lengths, which with
  /// packed sequences are not known.
  void check_fits(const AttentionShape& shape, bool is_packed) const;

  struct Jobs {
    const attention::Job* jobs;
    const attention::Entry* entries;
    int count;
    int head_stride;
    unsigned member_stride;
    double longest_share;
    bool has_idle_rows;
  };
  /// With queries for rows, and with keys, each of whose heads serves a `group` of the layout's.
  std::array<Jobs, 2> jobs(bool causal, int group, int device, Stream stream);
  attention::BlockTable table(bool of_transpose, int device, Stream stream);

 private:
  template <typename T>
  const T* upload(const std::vector<T>& values, int device);
  [[nodiscard]] const BlockRows& rows_of(int head) const {
    return by_head_[by_head_.size() == 1 ? 0 : head];
  }

  int heads_;
  int rows_;
  int columns_;
  int block_size_;
  std::int64_t kept_;
  /// Only one if all are alike.
  std::vector<BlockRows> by_head_;

  std::mutex mutex_;
  std::map<std::tuple<bool, int, int>, std::array<Jobs, 2>> jobs_;
  std::map<int, std::array<attention::BlockTable, 2>> tables_;
  std::vector<std::unique_ptr<DeviceMemory>> memory_;
  /// By side.
  Memo<int, std::shared_ptr<BlockLayout>> corners_;
};

}  // namespace opforge::internal
