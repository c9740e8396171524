#include "builder/report/occupancy.hpp"

#include <algorithm>
#include <array>

#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

/// From CUDA's programming guide, and its cuda_occupancy.h.
struct Multiprocessor {
  int sm;
  int shared_kibibytes;
  int blocks;
  int warps;
};

constexpr auto multiprocessors = std::to_array<Multiprocessor>({
    {50, 64, 32, 64},   {52, 96, 32, 64},   {53, 64, 32, 64},   {60, 64, 32, 64},
    {61, 96, 32, 64},   {62, 64, 32, 64},   {70, 96, 32, 64},   {72, 96, 32, 64},
    {75, 64, 16, 32},   {80, 164, 32, 64},  {86, 100, 16, 48},  {87, 164, 16, 48},
    {88, 100, 16, 48},  {89, 100, 24, 48},  {90, 228, 32, 64},  {100, 228, 32, 64},
    {101, 228, 24, 48}, {103, 228, 32, 64}, {107, 228, 16, 32}, {110, 228, 24, 48},
    {120, 100, 24, 48}, {121, 100, 24, 48},
});

constexpr int warp_threads = 32;
constexpr int unlimited = 1 << 20;

/// The registers are split among the schedulers, and a warp takes all of its own from one.
int blocks_by_registers(int registers, int warps, int sm) {
  constexpr int all = 65536;
  const int schedulers = sm == 60 ? 2 : 4;
  const std::int64_t of_warp = rounded_up(std::int64_t{warp_threads} * std::max(registers, 1), 256);
  const int most_of_block = sm == 53 || sm == 62 ? all / 2 : all;
  if (of_warp * rounded_up(warps, 4) > most_of_block) {
    return 0;
  }
  return static_cast<int>(all / schedulers / of_warp * schedulers / warps);
}

int blocks_by_shared_memory(int bytes, const Multiprocessor& limits) {
  // From sm_80 on, CUDA takes 1 KiB for each block.
  const auto taken =
      static_cast<int>(limits.sm >= 80 ? rounded_up(bytes + 1024, 128) : rounded_up(bytes, 256));
  if (limits.sm < 70 && taken > 48 * 1024) {
    return 0;
  }
  return taken == 0 ? unlimited : limits.shared_kibibytes * 1024 / taken;
}

}  // namespace

std::optional<Occupancy> occupancy_of(const Resources& kernel, int sm, int block_threads,
                                      int dynamic_shared_bytes) {
  const auto* limits = std::ranges::find(multiprocessors, sm, &Multiprocessor::sm);
  if (limits == multiprocessors.end()) {
    return std::nullopt;
  }
  const auto warps = static_cast<int>(pieces(block_threads, warp_threads));
  const bool fits = block_threads <= (kernel.max_threads > 0 ? kernel.max_threads : largest_block);
  Occupancy least = std::ranges::min(
      {Occupancy{.blocks = fits ? limits->warps / warps : 0, .limit = "threads"},
       Occupancy{.blocks = limits->blocks, .limit = "blocks"},
       Occupancy{.blocks = blocks_by_registers(kernel.registers, warps, sm), .limit = "registers"},
       Occupancy{
           .blocks = blocks_by_shared_memory(kernel.shared_bytes + dynamic_shared_bytes, *limits),
           .limit = "shared memory"}},
      {}, &Occupancy::blocks);
  least.share = static_cast<double>(least.blocks * warps) / limits->warps;
  return least;
}

}  // namespace opforge::internal
