#include "ops/attention/schedule.hpp"

#include <random>
#include <span>

#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

/// Strips of rows and of columns, sorted.
using Pairs = std::vector<std::pair<int, int>>;

Pairs pairs_in(const Schedule& schedule) {
  Pairs pairs;
  for (const attention::Job& job : schedule.jobs) {
    for (const attention::Entry entry :
         std::span(schedule.entries).subspan(job.first_entry, job.entry_count)) {
      for (int place = 0; place < attention::job_strips; ++place) {
        if ((entry >> place & 1) != 0) {
          pairs.emplace_back(job.strips[place], entry >> attention::job_strips);
        }
      }
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

Pairs pairs_in(const BlockRows& rows, int columns, int per_block, Side side) {
  Pairs pairs;
  for (int row = 0; row < std::ssize(rows) * per_block; ++row) {
    const int first = side == Side::from_diagonal ? row : 0;
    const int end = side == Side::up_to_diagonal ? row + 1 : columns * per_block;
    for (int column = first; column < end; ++column) {
      if (std::ranges::binary_search(rows[row / per_block], column / per_block)) {
        pairs.emplace_back(row, column);
      }
    }
  }
  return pairs;
}

BlockRows random_rows(std::mt19937& random, int columns) {
  BlockRows rows(1 + random() % 40);
  for (std::vector<int>& row : rows) {
    const unsigned sixths_kept = random() % 7;
    for (int column = 0; column < columns; ++column) {
      if (random() % 6 < sixths_kept) {
        row.push_back(column);
      }
    }
  }
  return rows;
}

TEST(Schedule, HasEachKeptPairOnceAndTheLongestJobsFirst) {
  std::mt19937 random(1);
  for (int round = 0; round < 120; ++round) {
    const auto columns = static_cast<int>(1 + random() % 40);
    const BlockRows rows = random_rows(random, columns);
    const int per_block = 1 << (round % 4);
    const auto side = static_cast<Side>(round % 3);
    Schedule schedule;
    add_head(schedule, rows, columns, per_block * attention::strip_size, side);
    ASSERT_EQ(pairs_in(schedule), pairs_in(rows, columns, per_block, side)) << round;
    ASSERT_TRUE(
        std::ranges::is_sorted(schedule.jobs, std::greater(), &attention::Job::entry_count));
  }
}

TEST(Schedule, EachHeadOfAGroupHasItsOwnPairsInTheSharedJobs) {
  std::mt19937 random(3);
  for (int round = 0; round < 30; ++round) {
    constexpr int columns = 11;
    std::vector<BlockRows> heads = {random_rows(random, columns), random_rows(random, columns)};
    heads[1].resize(heads[0].size());
    const int per_block = 1 << (round % 4);
    const auto side = static_cast<Side>(round % 3);
    Schedule schedule =
        schedule_of_groups(heads, 2, columns, per_block * attention::strip_size, side);
    ASSERT_EQ(pairs_in(schedule), pairs_in(heads[0], columns, per_block, side)) << round;
    schedule.entries.erase(schedule.entries.begin(),
                           schedule.entries.begin() + schedule.member_stride);
    ASSERT_EQ(pairs_in(schedule), pairs_in(heads[1], columns, per_block, side)) << round;
  }
}

TEST(Schedule, SaysWhetherSomeRowsHaveNoColumns) {
  EXPECT_FALSE(schedule_of_groups({{{0}, {}}, {{}, {1}}}, 2, 2, 32, Side::all).has_idle_rows);
  EXPECT_TRUE(schedule_of_groups({{{0}, {}}, {{}, {1}}}, 1, 2, 32, Side::all).has_idle_rows);
}

TEST(Schedule, ABoxOfTheCopyEngineHasStripsThatFollowEachOther) {
  std::mt19937 random(2);
  for (int round = 0; round < 120; ++round) {
    const auto columns = static_cast<int>(1 + random() % 12);
    const int per_block = 2 << (round / 3 % 3);
    const unsigned box = std::min(per_block, 4);
    Schedule schedule;
    add_head(schedule, random_rows(random, columns), columns, per_block * attention::strip_size,
             static_cast<Side>(round % 3));
    for (std::size_t index = 0; index < schedule.entries.size(); ++index) {
      const auto first = schedule.entries[index / box * box] >> attention::job_strips;
      ASSERT_EQ(schedule.entries[index] >> attention::job_strips, first + index % box) << round;
    }
    for (const attention::Job& job : schedule.jobs) {
      ASSERT_EQ(job.entry_count % box, 0U) << round;
    }
  }
}

TEST(Schedule, ScatteredGlobalRowsShareAJob) {
  constexpr int side = 64;
  BlockRows rows(side);
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      if (column == row || row % 8 == 3) {
        rows[row].push_back(column);
      }
    }
  }
  Schedule schedule;
  add_head(schedule, rows, side, attention::strip_size, Side::all);
  EXPECT_EQ(schedule.jobs[0].entry_count, side);
  EXPECT_EQ(schedule.jobs[1].entry_count, attention::job_strips);
}

}  // namespace
}  // namespace opforge::internal
