#include "factor.cuh"

__global__ void pair(float* first, const float* second) {
  *first = factor * *second;
}
