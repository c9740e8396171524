// Clang's OpenMP code calls LLVM's runtime, and PyTorch brings GCC's. A second runtime would have
// threads and a thread count of its own, so this file serves Clang's calls with GCC's. It has
// parallel regions, loops, reductions, locks and barriers. Anything else fails to link.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(readability-named-parameter, misc-use-internal-linkage, bugprone-macro-parentheses)
extern "C" {
int omp_get_thread_num();
int omp_get_num_threads();
void GOMP_parallel(void (*)(void*), void*, unsigned threads, unsigned flags);
void GOMP_parallel_start(void (*)(void*), void*, unsigned threads);
void GOMP_parallel_end();
void GOMP_barrier();
bool GOMP_single_start();
void GOMP_critical_name_start(void**);
void GOMP_critical_name_end(void**);
bool GOMP_loop_dynamic_start(long begin, long end, long step, long chunk, long*, long*);
bool GOMP_loop_dynamic_next(long*, long*);
void GOMP_loop_end_nowait();
}

namespace {

constexpr int most_shared = 128;
thread_local unsigned next_team_size = 0;

struct Region {
  void* body;
  std::array<void*, most_shared> shared;
};

template <std::size_t>
using Pointer = void*;

/// A function ignores the arguments beyond its own.
template <std::size_t... Index>
void run_region(const Region& region, std::index_sequence<Index...>) {
  int thread = omp_get_thread_num();
  reinterpret_cast<void (*)(int*, int*, Pointer<Index>...)>(region.body)(&thread, &thread,
                                                                         region.shared[Index]...);
}

// Clang numbers every loop's iterations from 0 in steps of 1, and its bounds are inclusive.

template <typename Count, typename Step>
void share_evenly(int schedule, int* is_last, Count* first, Count* last, Step* stride, Step chunk) {
  constexpr int by_chunks = 33;
  const std::int64_t count = *last + std::int64_t{1};
  const std::int64_t threads = omp_get_num_threads();
  const std::int64_t thread = omp_get_thread_num();
  const std::int64_t size =
      (schedule & 0xff) == by_chunks ? std::max<Step>(chunk, 1) : (count + threads - 1) / threads;
  *first = std::min(thread * size, count);
  *last = std::min((thread + 1) * size, count) - 1;
  *stride = std::min(size * threads, count);
  *is_last = static_cast<int>(thread == (count - 1) / size % threads);
}

struct Loop {
  long count;
  long chunk;
  bool has_begun;
};
thread_local std::vector<Loop> loops;

template <typename Count, typename Step>
int take_chunk(int* is_last, Count* first, Count* last, Step* stride) {
  Loop& loop = loops.back();
  long begin = 0;
  long end = 0;
  if (std::exchange(loop.has_begun, true)
          ? !GOMP_loop_dynamic_next(&begin, &end)
          : !GOMP_loop_dynamic_start(0, loop.count, 1, loop.chunk, &begin, &end)) {
    GOMP_loop_end_nowait();
    loops.pop_back();
    return 0;
  }
  *first = begin;
  *last = end - 1;
  *stride = 1;
  *is_last = static_cast<int>(end == loop.count);
  return 1;
}

}  // namespace

#pragma GCC visibility push(hidden)
extern "C" {

int __kmpc_global_thread_num(void*) {
  return omp_get_thread_num();
}
void __kmpc_push_num_threads(void*, int, int threads) {
  next_team_size = threads;
}
void __kmpc_push_proc_bind(void*, int, int) {}

void __kmpc_fork_call(void*, int count, void* body, ...) {  // NOLINT(*-variadic-functions)
  if (count > most_shared) {
    throw std::length_error("opforge's OpenMP regions can share at most 128 variables");
  }
  Region region{body, {}};
  std::va_list arguments;
  va_start(arguments, body);
  std::generate_n(region.shared.begin(), count, [&] { return va_arg(arguments, void*); });
  va_end(arguments);
  const auto run = [](void* given) {
    run_region(*static_cast<Region*>(given), std::make_index_sequence<most_shared>());
  };
  GOMP_parallel(run, &region, std::exchange(next_team_size, 0), 0);
}
void __kmpc_serialized_parallel(void*, int) {
  next_team_size = 0;
  GOMP_parallel_start([](void*) {}, nullptr, 1);
}
void __kmpc_end_serialized_parallel(void*, int) {
  GOMP_parallel_end();
}

#define OPFORGE_LOOPS(suffix, Count, Step)                                                   \
  void __kmpc_for_static_init_##suffix(void*, int, int schedule, int* is_last, Count* first, \
                                       Count* last, Step* stride, Step, Step chunk) {        \
    share_evenly(schedule, is_last, first, last, stride, chunk);                             \
  }                                                                                          \
  void __kmpc_dispatch_init_##suffix(void*, int, int, Count, Count last, Step, Step chunk) { \
    loops.push_back({static_cast<long>(last) + 1, std::max<long>(chunk, 1), false});         \
  }                                                                                          \
  int __kmpc_dispatch_next_##suffix(void*, int, int* is_last, Count* first, Count* last,     \
                                    Step* stride) {                                          \
    return take_chunk(is_last, first, last, stride);                                         \
  }
OPFORGE_LOOPS(4, std::int32_t, std::int32_t)
OPFORGE_LOOPS(4u, std::uint32_t, std::int32_t)
OPFORGE_LOOPS(8, std::int64_t, std::int64_t)
OPFORGE_LOOPS(8u, std::uint64_t, std::int64_t)
void __kmpc_for_static_fini(void*, int) {}
void __kmpc_dispatch_deinit(void*, int) {}

void __kmpc_barrier(void*, int) {
  GOMP_barrier();
}
void __kmpc_flush(void*) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
}
int __kmpc_master(void*, int) {
  return static_cast<int>(omp_get_thread_num() == 0);
}
void __kmpc_end_master(void*, int) {}
int __kmpc_single(void*, int) {
  return static_cast<int>(GOMP_single_start());
}
void __kmpc_end_single(void*, int) {}
void __kmpc_critical(void*, int, void** lock) {
  GOMP_critical_name_start(lock);
}
void __kmpc_end_critical(void*, int, void** lock) {
  GOMP_critical_name_end(lock);
}

/// With an answer of 1, each thread adds its own share to the result.
int __kmpc_reduce_nowait(void*, int, int, std::size_t, void*, void*, void** lock) {
  GOMP_critical_name_start(lock);
  return 1;
}
void __kmpc_end_reduce_nowait(void*, int, void** lock) {
  GOMP_critical_name_end(lock);
}
int __kmpc_reduce(void*, int, int, std::size_t, void*, void*, void** lock) {
  GOMP_critical_name_start(lock);
  return 1;
}
void __kmpc_end_reduce(void*, int, void** lock) {
  GOMP_critical_name_end(lock);
  GOMP_barrier();
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-named-parameter, misc-use-internal-linkage, bugprone-macro-parentheses)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
