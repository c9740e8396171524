#pragma once

#include "ops/device/mma.cuh"
#include "ops/sparse_attn/block_arguments.hpp"

namespace opforge::attention {

/// An operand from some element on.
template <typename T>
struct Window {
  T* corner;
  long long outer_stride;
  long long inner_stride;

  __device__ Window(const Operand& operand, long long batch, long long head, long long outer,
                    long long inner)
      : corner(static_cast<T*>(operand.data) + batch * operand.batch_stride +
               head * operand.head_stride + outer * operand.outer_stride +
               inner * operand.inner_stride),
        outer_stride(operand.outer_stride),
        inner_stride(operand.inner_stride) {}

  __device__ T& operator()(int outer, int inner) const {
    return corner[outer * outer_stride + inner * inner_stride];
  }

  /// Two 16-bit neighbours along the inner axis, with zeros from `depth` on.
  [[nodiscard]] __device__ unsigned pair(int outer, int inner, int depth) const {
    const T* first = &(*this)(outer, inner);
    if (inner_stride == 1 && inner + 1 < depth &&
        reinterpret_cast<unsigned long long>(first) % 4 == 0) {
      return *reinterpret_cast<const unsigned*>(first);
    }
    return (inner < depth ? first->bits : 0U) | (inner + 1 < depth ? first[inner_stride].bits : 0U)
                                                    << 16;
  }
};

using Piece = device::Fragment<piece_columns>;

/// sum[m, n] += left[m, k] * right[n, k], for a strip of m, n below `columns` and k below `depth`.
template <typename T>
__device__ void add_product(Piece& sum, const Window<T>& left, const Window<T>& right, int columns,
                            int depth) {
  for (int k = 0; k < depth; ++k) {
    const float rows[2] = {device::to_float(left(device::fragment_row(0), k)),
                           device::to_float(left(device::fragment_row(1), k))};
#pragma unroll
    for (int element = 0; element < Piece::size; ++element) {
      if (const int n = device::fragment_column(element); n < columns) {
        sum[element] += rows[device::row_half(element)] * device::to_float(right(n, k));
      }
    }
  }
}

#if OPFORGE_HAS_CP_ASYNC
/// The same on the tensor cores.
template <typename T>
  requires(sizeof(T) == 2)
__device__ void add_product(Piece& sum, const Window<T>& left, const Window<T>& right, int columns,
                            int depth) {
  const int upper = device::fragment_row(0);
  for (int first = 0; first < depth; first += 16) {
    const int k = first + device::fragment_column(0);
    const unsigned rows[4] = {left.pair(upper, k, depth), left.pair(upper + 8, k, depth),
                              left.pair(upper, k + 8, depth), left.pair(upper + 8, k + 8, depth)};
#pragma unroll
    for (int n = 0; n < piece_columns; n += 8) {
      if (n < columns) {
        const int own = min(n + upper, columns - 1);
        const unsigned column[2] = {right.pair(own, k, depth), right.pair(own, k + 8, depth)};
        device::mma<T>(&sum[n / 2], rows, column);
      }
    }
  }
}
#endif

template <typename T>
__device__ void store_piece(const Window<T>& result, const Piece& sum, int columns) {
#pragma unroll
  for (int element = 0; element < Piece::size; ++element) {
    if (const int n = device::fragment_column(element); n < columns) {
      result(device::fragment_row(device::row_half(element)), n) =
          device::from_float<T>(sum[element]);
    }
  }
}

/// Takes one digit after another off a warp's number.
struct Digits {
  long long rest = static_cast<long long>(blockIdx.x) * block_warps + threadIdx.x / 32;

  __device__ int take(int base) {
    const auto digit = static_cast<int>(rest % base);
    rest /= base;
    return digit;
  }
};

template <typename T>
__global__ void __launch_bounds__(32 * block_warps)
    multiply_into_sparse(const ProductArguments arguments) {
  const BlockTable& table = arguments.table;
  Digits digits;
  if (digits.rest >= arguments.warps) {
    return;
  }
  const int size = table.block_size;
  const int m = digits.take(size / strip_size) * strip_size;
  const int n = digits.take((size + piece_columns - 1) / piece_columns) * piece_columns;
  const KeptBlock block = table.blocks[digits.take(table.block_count)];
  const long long batch = digits.rest;
  const int head = block.line / table.rows;
  const int columns = min(size, piece_columns);
  Piece sum{};
  add_product<T>(sum, {arguments.left, batch, head, block.line % table.rows * size + m, 0},
                 {arguments.right, batch, head, block.column * size + n, 0}, columns,
                 arguments.extent);
  store_piece<T>({arguments.result, batch, block.index, m, n}, sum, columns);
}

template <typename T>
__global__ void __launch_bounds__(32 * block_warps)
    multiply_by_sparse(const ProductArguments arguments) {
  const BlockTable& table = arguments.table;
  Digits digits;
  if (digits.rest >= arguments.warps) {
    return;
  }
  const int size = table.block_size;
  const int m = digits.take(size / strip_size) * strip_size;
  const int n = digits.take((arguments.extent + piece_columns - 1) / piece_columns) * piece_columns;
  const int line = digits.take(table.heads * table.rows);
  const long long batch = digits.rest;
  const int head = line / table.rows;
  const int columns = min(arguments.extent - n, piece_columns);
  Piece sum{};
  for (int at = table.line_starts[line]; at < table.line_starts[line + 1]; ++at) {
    const KeptBlock block = table.blocks[at];
    add_product<T>(sum, {arguments.left, batch, block.index, m, 0},
                   {arguments.right, batch, head, n, block.column * size}, columns, size);
  }
  store_piece<T>({arguments.result, batch, head, line % table.rows * size + m, n}, sum, columns);
}

}  // namespace opforge::attention
