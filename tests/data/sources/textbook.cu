/* A program from a course: C headers, main(), globals, and a helper header that is not at hand. */
#include <stdio.h>
#include <stdlib.h>
#include <math.h>
#include <iostream>
#include <string>
#include <sys/time.h>
#include "cuda_runtime.h"
#include "device_launch_parameters.h"
#include <helper_cuda.h>
using namespace std;

#if defined(_WIN32)
#  include <windows.h>
#elif !defined(__linux__) || !defined(__GNUC__)
#  error This program needs Windows or Linux.
#endif

#define TAPS 5
#define CHECK(call) do { cudaError_t e = (call); \
    if (e != cudaSuccess) { fprintf(stderr, "%s\n", cudaGetErrorString(e)); exit(1); } } while (0)

static int read_size() { const char* s = getenv("N"); return s ? atoi(s) : 1 << 20; }
const int n = read_size();      // The kernels have parameters of the same names.
const string out = "result.bin";
float* in;
const int BLOCK = 64;
static const float TWO_PI(2 * M_PI);

__constant__ float taps[TAPS];
static __constant__ float gain = 1.0f;
__device__ unsigned int calls = 7;

typedef struct { float x, y; } Point;
typedef float (*unary)(float);
enum Mode { SINE, COSINE };

struct Timer {
    timeval started;
    Timer() { gettimeofday(&started, NULL); }
    ~Timer() { cout << "done" << endl; }
};

__global__ void convolve(float *out, const float *in, int n);

__host__ __device__ inline int clampi(int v, int lo, int hi) { return v < lo ? lo : v > hi ? hi : v; }

int main(int argc, char **argv)
{
    Timer timer;
    float *result;
    CHECK(cudaMalloc((void**)&result, n * sizeof(float)));
#pragma omp parallel for
    for (int i = 0; i < n; i++) in[i] = rand();
#ifdef VERBOSE
    printf("launching }\n");
#endif
    convolve << <(n + BLOCK - 1) / BLOCK, BLOCK >> > (result, in, n);
    checkCudaErrors(cudaDeviceSynchronize());
    return 0;
}

__global__ void convolve(float *out, const float *in, int n)
{
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < TAPS; k++) sum += taps[k] * in[clampi(i + k - TAPS / 2, 0, n - 1)];
    out[i] = gain * sum;
    if (i == 0) calls++;
}

extern "C" __global__ void first_tap(float *out)
{
    *out = gain * taps[0];
    calls += 100;
}

extern "C" {
__global__ void wave(Point *points, enum Mode mode, size_t n)
{
    for (size_t i = threadIdx.x; i < n; i += blockDim.x)
        points[i].y = mode == SINE ? sin(TWO_PI * points[i].x) : std::cos(TWO_PI * points[i].x);
}
}

__global__ void sum_block(const int *in, int *out)
{
    extern __shared__ int cells[];
    volatile int *v = cells;
    const uint t = threadIdx.x;
    v[t] = in[t];
    for (uint s = blockDim.x / 2; s > 0; s >>= 1) { __syncthreads(); if (t < s) v[t] += v[t + s]; }
    if (t == 0) *out = min(v[0], INT_MAX);
}
