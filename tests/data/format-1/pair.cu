#include <cstdio>
__constant__ float factor = 2;
__global__ void pair(float* a, float* b) { *a = factor * *b; }
int main() { std::puts("host"); }
