#pragma once

// PyTorch's number types by name alone, for traits and overloads that must not cost a kernel their
// definitions.

#include "prelude/torch/namespaces.cuh"

struct __half;

namespace c10 {
struct Half;
struct BFloat16;
struct Float8_e4m3fn;
struct Float8_e4m3fnuz;
struct Float8_e5m2;
struct Float8_e5m2fnuz;
template <class T>
struct complex;
}  // namespace c10
