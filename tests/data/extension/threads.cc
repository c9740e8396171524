// OpenMP's loops, on the threads that PyTorch has.

#include <omp.h>

extern "C" long sum_in_every_way(int count, int threads, int* seen) {
  long sum = 0;
  int last = -1;
#pragma omp parallel num_threads(threads) if (threads > 1)
  {
#pragma omp single
    *seen = omp_get_num_threads();
#pragma omp for reduction(+ : sum)
    for (int at = 0; at < count; ++at) {
      sum += at;
    }
#pragma omp for schedule(static, 3) lastprivate(last)
    for (long at = count - 1; at >= 0; --at) {
#pragma omp atomic
      sum += at;
      last = at;
    }
#pragma omp for schedule(dynamic, 2)
    for (unsigned at = 0; at < count; ++at) {
#pragma omp critical
      sum += at;
    }
  }
  return count > 0 ? sum + last : sum;
}
