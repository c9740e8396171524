#pragma once

#include "builder/tune/kernels/arguments.hpp"

namespace opforge::tune {

using Bits = unsigned long long;

__device__ inline Bits bits_at(const void* data, Bits index, int bytes) {
  switch (bytes) {
    case 1:
      return static_cast<const unsigned char*>(data)[index];
    case 2:
      return static_cast<const unsigned short*>(data)[index];
    case 4:
      return static_cast<const unsigned*>(data)[index];
    default:
      return static_cast<const Bits*>(data)[index];
  }
}

__device__ inline double double_of(Bits bits) {
  return __longlong_as_double(static_cast<long long>(bits));
}

__device__ inline double number_of(Bits bits, const Encoding& encoding) {
  const auto [bytes, exponent_bits, fraction_bits] = encoding;
  if (exponent_bits == 0) {
    const int unused = 64 - 8 * bytes;
    return static_cast<double>(static_cast<long long>(bits << unused) >> unused);
  }
  if (bytes == 8) {
    return double_of(bits);
  }
  const Bits sign = bits >> (8 * bytes - 1) << 63;
  const Bits magnitude = bits & ((1ULL << (8 * bytes - 1)) - 1);
  const Bits top = (1ULL << exponent_bits) - 1;
  const Bits aligned = sign | magnitude << (52 - fraction_bits);
  // e4m3 has no infinity, and only its largest pattern is NaN.
  if (exponent_bits == 4 ? magnitude == 0x7F : magnitude >> fraction_bits == top) {
    return double_of(aligned | 0x7FFULL << 52);
  }
  // The product changes the exponent's bias, for subnormal numbers too.
  return double_of(aligned) * double_of((2046 - top / 2) << 52);
}

__device__ inline bool is_right(Bits found, Bits expected, const Task& task) {
  if (found == expected || task.encoding.exponent_bits == 0) {
    return found == expected;
  }
  const double value = number_of(found, task.encoding);
  const double wanted = number_of(expected, task.encoding);
  if (!isfinite(wanted)) {
    return isnan(wanted) && isnan(value);
  }
  return fabs(value - wanted) <= task.relative_error * fabs(wanted) + task.absolute_error;
}

__device__ inline void compare(const Task& task, Bits first, Bits step) {
  const int bytes = task.encoding.bytes;
  const Bits poisoned = poison * 0x0101010101010101ULL >> (64 - 8 * bytes);
  Verdict own{};
  for (Bits index = first; index < task.count; index += step) {
    Bits found = bits_at(task.data, index, bytes);
    const Bits expected = bits_at(task.expected, index, bytes);
    const bool is_unwritten = task.original != nullptr && found == poisoned && found != expected;
    found = is_unwritten ? bits_at(task.original, index, bytes) : found;
    if (!is_right(found, expected, task)) {
      ++own.wrong;
      own.place = index + 1;
    } else if (is_unwritten) {
      ++own.unwritten;
    }
  }
  if (own.wrong > 0) {
    atomicAdd(&task.verdict->wrong, own.wrong);
    atomicMax(&task.verdict->place, own.place);
  }
  if (own.unwritten > 0) {
    atomicAdd(&task.verdict->unwritten, own.unwritten);
  }
}

__device__ inline void read(const Task& task, Bits first, Bits step) {
  unsigned seen = 0;
#pragma unroll 4
  for (Bits index = first; index < task.count; index += step) {
    const uint4 vector = static_cast<const uint4*>(task.data)[index];
    seen |= vector.x | vector.y | vector.z | vector.w;
  }
  // The memory holds zeros, which the compiler cannot know.
  if (seen != 0) {
    task.verdict->wrong = seen;
  }
}

__device__ inline void sample(const Task& task, Bits first, Bits step) {
  for (Bits index = first; index < task.count; index += step) {
    // At a fixed offset, the samples of a matrix might all be of one column.
    const Bits place = index * task.stride + index * 2654435761ULL % task.stride;
    task.numbers[index] = number_of(bits_at(task.data, place, task.encoding.bytes), task.encoding);
  }
}

__global__ void __launch_bounds__(block_threads) trial(const Task task) {
  const Bits first = Bits{blockIdx.x} * block_threads + threadIdx.x;
  const Bits step = Bits{gridDim.x} * block_threads;
  if (task.kind == Task::Kind::read) {
    read(task, first, step);
  } else if (task.kind == Task::Kind::sample) {
    sample(task, first, step);
  } else {
    compare(task, first, step);
  }
}

}  // namespace opforge::tune
