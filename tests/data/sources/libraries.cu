// CUB, cooperative groups and thread block clusters.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/cub.cuh>
#include <thrust/sort.h>

#include <cfloat>
#include <cstdint>

namespace cg = cooperative_groups;

template <int Threads>
__global__ void running_total(const int64_t* in, int64_t* out) {
  typedef cub::BlockScan<int64_t, Threads> Scan;
  __shared__ typename Scan::TempStorage storage;
  int64_t value = in[threadIdx.x];
  Scan(storage).InclusiveSum(value, value);
  out[threadIdx.x] = value;
}

__global__ void across_grid(float* cells) {
  cg::grid_group grid = cg::this_grid();
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const float sum = cg::reduce(warp, fminf(1.0f, FLT_MAX), cg::plus<float>());
  if (warp.thread_rank() == 0) cells[blockIdx.x] = sum * (blockIdx.x + 1);
  grid.sync();
  const float next = cells[(blockIdx.x + 1) % gridDim.x];
  grid.sync();
  if (warp.thread_rank() == 0) cells[blockIdx.x] = next;
}

__global__ void from_neighbour(int* out) {
#if __CUDA_ARCH__ >= 900
  __shared__ int mine;
  cg::cluster_group cluster = cg::this_cluster();
  mine = blockIdx.x;
  cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
#endif
}

void sort_and_scan(int64_t* data, int count, void* scratch, size_t bytes) {
  thrust::sort(thrust::device, data, data + count);
  cub::DeviceScan::InclusiveSum(scratch, bytes, data, data, count);
  running_total<128><<<1, 128>>>(data, data);
}
