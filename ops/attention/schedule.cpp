#include "ops/attention/schedule.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

namespace opforge::internal {
namespace {

using attention::Entry;
using attention::Job;
using attention::job_strips;

/// The most entries that any kernel takes in a step.
constexpr std::size_t longest_step = 8;
constexpr Entry first_half = 0x0f;
constexpr Entry second_half = 0xf0;

/// A job costs what the union of its rows' columns does, so like rows should share one. Neighbours
/// mostly are alike, but for the global rows among them, which are therefore gathered at the front.
std::vector<int> order_of_rows(const BlockRows& rows) {
  std::vector<std::size_t> sizes;
  std::ranges::transform(rows, std::back_inserter(sizes),
                         [](const auto& row) { return row.size(); });
  std::ranges::nth_element(sizes, sizes.begin() + sizes.size() / 2);
  const std::size_t usual = sizes[sizes.size() / 2];
  std::vector<int> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int row) { return rows[row].size() > 2 * usual; });
  return order;
}

/// The first half's alone, both halves', and the second half's alone.
using ByHalves = std::array<std::vector<Entry>, 3>;

/// For lists that are each short of a step.
void append_rest(std::vector<Entry>& entries, const ByHalves& by_halves) {
  const auto& [first, both, second] = by_halves;
  entries.insert(entries.end(), first.begin(), first.end());
  // Given to each half apart, the shared ones may just fill one step for each.
  if (first.size() + both.size() == longest_step && second.size() == first.size()) {
    for (const Entry other_half : {second_half, first_half}) {
      std::ranges::transform(both, std::back_inserter(entries),
                             [&](Entry entry) { return entry & ~other_half; });
    }
  } else {
    entries.insert(entries.end(), both.begin(), both.end());
  }
  entries.insert(entries.end(), second.begin(), second.end());
}

/// On Hopper each half of a job's rows skips a step that it has no part in. So entries are sorted
/// into steps by the halves that need them, and those of one half alternate with the other's.
void append_in_steps(std::vector<Entry>& entries, const std::vector<Entry>& in_order) {
  ByHalves by_halves;
  for (const Entry entry : in_order) {
    const bool first = (entry & first_half) != 0;
    const bool second = (entry & second_half) != 0;
    by_halves[(second ? 1 : 0) + (first ? 0 : 1)].push_back(entry);
  }
  const auto whole_steps = [](const std::vector<Entry>& list) {
    return list.size() / longest_step * longest_step;
  };
  for (std::size_t at = 0; at < in_order.size(); at += longest_step) {
    for (const std::vector<Entry>& list : by_halves) {
      if (at < whole_steps(list)) {
        entries.insert(entries.end(), list.begin() + at, list.begin() + at + longest_step);
      }
    }
  }
  for (std::vector<Entry>& list : by_halves) {
    list.erase(list.begin(), list.begin() + whole_steps(list));
  }
  append_rest(entries, by_halves);
}

/// In entries that both halves take. The other half's idleness speeds up one that works alone, and
/// a job's start and end cost about as much as six.
double cost_of(const Job& job, const std::vector<Entry>& entries) {
  double cost = 6;
  for (const Entry entry : std::span(entries).subspan(job.first_entry, job.entry_count)) {
    cost += (entry & first_half) != 0 && (entry & second_half) != 0 ? 1 : 0.65;
  }
  return cost;
}

bool has_idle_rows(const Job& job, const std::vector<Entry>& entries) {
  const auto own = std::span(entries).subspan(job.first_entry, job.entry_count);
  const Entry busy = std::accumulate(own.begin(), own.end(), Entry{0}, std::bit_or());
  return std::popcount(busy & (first_half | second_half)) <
         job_strips - std::ranges::count(job.strips, attention::no_strip);
}

BlockRows union_of(std::span<const BlockRows> heads) {
  BlockRows all(heads.front().size());
  for (const BlockRows& head : heads) {
    for (std::size_t row = 0; row < all.size(); ++row) {
      std::vector<int> merged;
      std::ranges::set_union(all[row], head[row], std::back_inserter(merged));
      all[row] = std::move(merged);
    }
  }
  return all;
}

/// Clears the bits of a job's entries for the blocks that one head lacks.
void keep_own(std::span<Entry> entries, const Job& job, const BlockRows& head, int per_block) {
  for (Entry& entry : entries.subspan(job.first_entry, job.entry_count)) {
    const int column = static_cast<int>(entry >> job_strips) / per_block;
    for (int place = 0; place < job_strips; ++place) {
      if ((entry >> place & 1) != 0 &&
          !std::ranges::binary_search(head[job.strips[place] / per_block], column)) {
        entry &= ~(1U << place);
      }
    }
  }
}

class JobMaker {
 public:
  JobMaker(const BlockRows& rows, int columns, int block_size, Side side)
      : rows_(rows),
        per_block_(block_size / attention::strip_size),
        side_(side),
        users_(columns * per_block_) {}

  /// Fills in the entries of a job that has its strips.
  void complete(Job& job, std::vector<Entry>& entries) {
    std::vector<Entry> in_order;
    for (int place = 0; place < job_strips && job.strips[place] != attention::no_strip; ++place) {
      for (const int column : rows_[job.strips[place] / per_block_]) {
        for (int strip = column * per_block_; strip < (column + 1) * per_block_; ++strip) {
          if (!is_visible(job.strips[place], strip)) {
            continue;
          }
          if (users_[strip] == 0) {
            in_order.push_back(strip);
          }
          users_[strip] |= 1U << place;
        }
      }
    }
    std::ranges::sort(in_order);
    for (Entry& entry : in_order) {
      entry = entry << job_strips | std::exchange(users_[entry], 0);
    }
    job.first_entry = entries.size();
    append_in_steps(entries, in_order);
    job.entry_count = static_cast<int>(entries.size() - job.first_entry);
  }

 private:
  [[nodiscard]] bool is_visible(int row, int column) const {
    return side_ == Side::all || (side_ == Side::up_to_diagonal ? column <= row : column >= row);
  }

  const BlockRows& rows_;
  int per_block_;
  Side side_;
  /// By strip of columns; all 0 between jobs.
  std::vector<unsigned> users_;
};

}  // namespace

BlockRows transposed(const BlockRows& rows, int columns) {
  BlockRows result(columns);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const int column : rows[row]) {
      result[column].push_back(static_cast<int>(row));
    }
  }
  return result;
}

void add_head(Schedule& schedule, const BlockRows& rows, int columns, int block_size, Side side) {
  const int per_block = block_size / attention::strip_size;
  const std::vector<int> order = order_of_rows(rows);
  const int strips = static_cast<int>(rows.size()) * per_block;
  schedule.job_count = (strips + job_strips - 1) / job_strips;
  std::vector<Job> jobs(schedule.job_count);
  JobMaker maker(rows, columns, block_size, side);
  int next = 0;
  for (Job& job : jobs) {
    for (int& strip : job.strips) {
      strip = next < strips ? order[next / per_block] * per_block + next % per_block
                            : attention::no_strip;
      ++next;
    }
    maker.complete(job, schedule.entries);
    schedule.has_idle_rows |= has_idle_rows(job, schedule.entries);
  }
  double total = 0;
  double longest = 0;
  for (const Job& job : jobs) {
    const double cost = cost_of(job, schedule.entries);
    total += cost;
    longest = std::max(longest, cost);
  }
  schedule.longest_share = std::max(schedule.longest_share, longest / total);
  std::ranges::stable_sort(jobs, std::greater(), &Job::entry_count);
  schedule.jobs.insert(schedule.jobs.end(), jobs.begin(), jobs.end());
}

Schedule schedule_of_groups(const std::vector<BlockRows>& heads, int group, int columns,
                            int block_size, Side side) {
  Schedule schedule;
  for (std::size_t first = 0; first < heads.size(); first += group) {
    add_head(schedule, union_of(std::span(heads).subspan(first, group)), columns, block_size, side);
  }
  if (group == 1) {
    return schedule;
  }
  const std::vector<Entry> shared = std::exchange(schedule.entries, {});
  schedule.member_stride = shared.size();
  for (int member = 0; member < group; ++member) {
    schedule.entries.insert(schedule.entries.end(), shared.begin(), shared.end());
    for (std::size_t index = 0; index < schedule.jobs.size(); ++index) {
      keep_own(std::span(schedule.entries).last(shared.size()), schedule.jobs[index],
               heads[index / schedule.job_count * group + member],
               block_size / attention::strip_size);
    }
  }
  return schedule;
}

}  // namespace opforge::internal
