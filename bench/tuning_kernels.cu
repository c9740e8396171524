// What bench/tuning.py tunes. The choices are macros, which is how Kernel Tuner takes them too.

extern "C" __global__ void transpose(float* out, const float* in, int rows, int width) {
#ifdef TILE_X
  __shared__ float tile[TILE_Y][TILE_X + PADDING];
  constexpr int threads = TILE_X * THREADS_Y;
  const int top = blockIdx.y * TILE_Y;
  const int left = blockIdx.x * TILE_X;
#pragma unroll
  for (int y = 0; y < TILE_Y; y += THREADS_Y) {
    const int row = top + y + threadIdx.y;
    if (row < rows && left + threadIdx.x < width) {
      tile[y + threadIdx.y][threadIdx.x] = in[row * width + left + threadIdx.x];
    }
  }
  __syncthreads();
#pragma unroll
  for (int first = 0; first < TILE_X * TILE_Y; first += threads) {
    const int place = first + threadIdx.y * TILE_X + threadIdx.x;
    const int y = place % TILE_Y;
    const int x = place / TILE_Y;
    if (top + y < rows && left + x < width) {
      out[(left + x) * rows + top + y] = tile[y][x];
    }
  }
#endif
}

template <int Count>
struct alignas(4 * Count) Floats {
  float each[Count];
};

template <int Threads, bool IsMaximum>
__device__ float reduce(float value) {
  __shared__ float of_warp[Threads / 32];
  for (int step = 16; step > 0; step /= 2) {
    const float other = __shfl_xor_sync(~0U, value, step);
    value = IsMaximum ? fmaxf(value, other) : value + other;
  }
  of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < Threads / 32; ++warp) {
    value = IsMaximum ? fmaxf(value, of_warp[warp]) : value + of_warp[warp];
  }
  return value;
}

/// A row has a multiple of 4 elements, and at most 4,096.
extern "C" __global__ void softmax(float* out, const float* in, int rows, int width) {
#ifdef VECTOR
  using Vector = Floats<VECTOR>;
  constexpr int unroll = UNROLL;
  __shared__ Vector kept[KEEPS_ROW ? 4096 / VECTOR : 1];
  const auto* row = reinterpret_cast<const Vector*>(in + blockIdx.x * width);
  const Vector* again = KEEPS_ROW ? kept : row;
  float largest = -3e38F;
#pragma unroll unroll
  for (int at = threadIdx.x; at < width / VECTOR; at += THREADS) {
    const Vector values = row[at];
    if (KEEPS_ROW) {
      kept[at] = values;
    }
    for (const float value : values.each) {
      largest = fmaxf(largest, value);
    }
  }
  largest = reduce<THREADS, true>(largest);
  float sum = 0;
#pragma unroll unroll
  for (int at = threadIdx.x; at < width / VECTOR; at += THREADS) {
    const Vector values = again[at];
    for (const float value : values.each) {
      sum += __expf(value - largest);
    }
  }
  const float scale = 1 / reduce<THREADS, false>(sum);
#pragma unroll unroll
  for (int at = threadIdx.x; at < width / VECTOR; at += THREADS) {
    Vector values = again[at];
    for (float& value : values.each) {
      value = __expf(value - largest) * scale;
    }
    reinterpret_cast<Vector*>(out + blockIdx.x * width)[at] = values;
  }
#endif
}

/// The mean of each element and its four neighbours. The edges repeat.
extern "C" __global__ void stencil(float* __restrict__ out, const float* __restrict__ in, int rows,
                                   int width) {
#ifdef ROWS_EACH
  const int x = blockIdx.x * BLOCK_X + threadIdx.x;
  const int top = (blockIdx.y * BLOCK_Y + threadIdx.y) * ROWS_EACH;
  const auto at = [&](int row, int column) {
    return in[min(max(row, 0), rows - 1) * width + min(max(column, 0), width - 1)];
  };
  float means[ROWS_EACH];
#pragma unroll
  for (int step = 0; step < ROWS_EACH; ++step) {
    const int y = top + step;
    means[step] = 0.2F * (at(y, x) + at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1));
  }
#pragma unroll
  for (int step = 0; step < ROWS_EACH; ++step) {
    if (x < width && top + step < rows) {
      out[(top + step) * width + x] = means[step];
    }
  }
#endif
}
