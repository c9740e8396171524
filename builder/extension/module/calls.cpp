// The calls of CUDA's runtime that take a kernel or a variable. This file is compiled into every
// module, whose linker is told to --wrap each name that follows OPFORGE_SERVE.

#include "old_runtime.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier, misc-use-internal-linkage)
#define OPFORGE_SERVE(name, ...)                     \
  extern "C" cudaError_t __real_##name(__VA_ARGS__); \
  extern "C" [[gnu::visibility("hidden")]] cudaError_t __wrap_##name(__VA_ARGS__)

using namespace opforge_module;  // NOLINT(google-build-using-namespace)
using old_runtime::driver;
using old_runtime::function_of;

namespace {

thread_local cudaError_t own_error = cudaSuccess;

/// The runtime can be made to note only an error of its own, which PyTorch then sees. The module's
/// own checks get the true one.
cudaError_t noted(int result);

cudaError_t true_error(cudaError_t error) {
  return error == cudaErrorInvalidSymbol && own_error != cudaSuccess ? own_error : error;
}

/// Calls the runtime with the kernel's handle, or an old runtime's driver.
template <typename Runtime, typename Driver>
cudaError_t with_kernel(const void* on_host, const Runtime& runtime, const Driver& by_driver) {
  void* kernel = find(on_host).value;
  if (kernel == nullptr || !old_runtime::is_in_use()) {
    return runtime(kernel == nullptr ? on_host : kernel);
  }
  return noted(by_driver(kernel));
}

template <typename Runtime>
cudaError_t with_node(const cudaKernelNodeParams* given, const Runtime& runtime) {
  if (given == nullptr) {
    return runtime(given);
  }
  const auto with_handle = [&](const void* kernel) {
    cudaKernelNodeParams node = *given;
    node.func = const_cast<void*>(kernel);
    return runtime(&node);
  };
  return with_kernel(given->func, with_handle, [](void*) { return cudaErrorNotSupported; });
}

/// Calls `copy` with the address of that part of the variable, or `real` if it is not ours.
template <typename Copy, typename Real>
cudaError_t with_variable(const void* symbol, size_t offset, size_t count, const Copy& copy,
                          const Real& real) {
  const Found found = find(symbol);
  if (found.value == nullptr) {
    return real();
  }
  return offset > found.bytes || count > found.bytes - offset
             ? noted(cudaErrorInvalidValue)
             : copy(static_cast<char*>(found.value) + offset);
}

cudaStream_t per_thread(cudaStream_t stream) {
  return stream == nullptr ? cudaStreamPerThread : stream;
}

}  // namespace

OPFORGE_SERVE(cudaGetLastError) {
  const cudaError_t error = true_error(__real_cudaGetLastError());
  own_error = cudaSuccess;
  return error;
}

OPFORGE_SERVE(cudaPeekAtLastError) {
  return true_error(__real_cudaPeekAtLastError());
}

OPFORGE_SERVE(cudaLaunchKernel, const void* on_host, dim3 grid, dim3 block, void** arguments,
              size_t shared, cudaStream_t stream) {
  return with_kernel(
      on_host,
      [&](const void* kernel) {
        return __real_cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
      },
      [&](void* kernel) {
        return old_runtime::launch(kernel, {grid, block, shared, stream, nullptr, 0}, arguments);
      });
}

OPFORGE_SERVE(cudaLaunchKernelExC, const cudaLaunchConfig_t* config, const void* on_host,
              void** arguments) {
  return with_kernel(
      on_host,
      [&](const void* kernel) { return __real_cudaLaunchKernelExC(config, kernel, arguments); },
      [&](void* kernel) { return old_runtime::launch(kernel, *config, arguments); });
}

OPFORGE_SERVE(cudaLaunchCooperativeKernel, const void* on_host, dim3 grid, dim3 block,
              void** arguments, size_t shared, cudaStream_t stream) {
  return with_kernel(
      on_host,
      [&](const void* kernel) {
        return __real_cudaLaunchCooperativeKernel(kernel, grid, block, arguments, shared, stream);
      },
      [&](void* kernel) {
        cudaLaunchAttribute together{};
        together.id = cudaLaunchAttributeCooperative;
        together.val.cooperative = 1;
        return old_runtime::launch(kernel, {grid, block, shared, stream, &together, 1}, arguments);
      });
}

OPFORGE_SERVE(cudaFuncGetAttributes, cudaFuncAttributes* all, const void* on_host) {
  return with_kernel(
      on_host, [&](const void* kernel) { return __real_cudaFuncGetAttributes(all, kernel); },
      [&](void* kernel) { return old_runtime::get_attributes(kernel, *all); });
}

OPFORGE_SERVE(cudaFuncSetAttribute, const void* on_host, cudaFuncAttribute attribute, int value) {
  return with_kernel(
      on_host,
      [&](const void* kernel) { return __real_cudaFuncSetAttribute(kernel, attribute, value); },
      [&](void* kernel) {
        return OPFORGE_DRIVER(cuFuncSetAttribute)(
            function_of(kernel), static_cast<CUfunction_attribute>(attribute), value);
      });
}

OPFORGE_SERVE(cudaFuncSetCacheConfig, const void* on_host, cudaFuncCache config) {
  return with_kernel(
      on_host, [&](const void* kernel) { return __real_cudaFuncSetCacheConfig(kernel, config); },
      [&](void* kernel) {
        return OPFORGE_DRIVER(cuFuncSetCacheConfig)(function_of(kernel),
                                                    static_cast<CUfunc_cache>(config));
      });
}

// It has had no effect since compute capability 5.0.
OPFORGE_SERVE(cudaFuncSetSharedMemConfig, const void* on_host, int config) {
  return find(on_host).value != nullptr ? cudaSuccess
                                        : __real_cudaFuncSetSharedMemConfig(on_host, config);
}

OPFORGE_SERVE(cudaGetFuncBySymbol, cudaFunction_t* function, const void* on_host) {
  void* kernel = find(on_host).value;
  if (kernel == nullptr) {
    return __real_cudaGetFuncBySymbol(function, on_host);
  }
  *function = function_of(kernel);
  return cudaSuccess;
}

#if CUDART_VERSION >= 12010
OPFORGE_SERVE(cudaGetKernel, cudaKernel_t* kernel, const void* on_host) {
  *kernel = static_cast<cudaKernel_t>(find(on_host).value);
  return *kernel != nullptr ? cudaSuccess : __real_cudaGetKernel(kernel, on_host);
}
#endif

OPFORGE_SERVE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int* blocks,
              const void* on_host, int threads, size_t shared, unsigned flags) {
  return with_kernel(
      on_host,
      [&](const void* kernel) {
        return __real_cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            blocks, kernel, threads, shared, flags);
      },
      [&](void* kernel) {
        return OPFORGE_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)(
            blocks, function_of(kernel), threads, shared, flags);
      });
}

OPFORGE_SERVE(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int* blocks, const void* on_host,
              int threads, size_t shared) {
  return __wrap_cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, on_host, threads,
                                                                       shared, 0);
}

OPFORGE_SERVE(cudaOccupancyAvailableDynamicSMemPerBlock, size_t* shared, const void* on_host,
              int blocks, int threads) {
  return with_kernel(
      on_host,
      [&](const void* kernel) {
        return __real_cudaOccupancyAvailableDynamicSMemPerBlock(shared, kernel, blocks, threads);
      },
      [&](void* kernel) {
        return OPFORGE_DRIVER(cuOccupancyAvailableDynamicSMemPerBlock)(shared, function_of(kernel),
                                                                       blocks, threads);
      });
}

OPFORGE_SERVE(cudaOccupancyMaxActiveClusters, int* clusters, const void* on_host,
              const cudaLaunchConfig_t* given) {
  return with_kernel(
      on_host,
      [&](const void* kernel) {
        return __real_cudaOccupancyMaxActiveClusters(clusters, kernel, given);
      },
      [&](void* kernel) {
        const CUlaunchConfig config = old_runtime::config_of(*given);
        return OPFORGE_DRIVER(cuOccupancyMaxActiveClusters)(clusters, function_of(kernel), &config);
      });
}

OPFORGE_SERVE(cudaOccupancyMaxPotentialClusterSize, int* size, const void* on_host,
              const cudaLaunchConfig_t* given) {
  return with_kernel(
      on_host,
      [&](const void* kernel) {
        return __real_cudaOccupancyMaxPotentialClusterSize(size, kernel, given);
      },
      [&](void* kernel) {
        const CUlaunchConfig config = old_runtime::config_of(*given);
        return OPFORGE_DRIVER(cuOccupancyMaxPotentialClusterSize)(size, function_of(kernel),
                                                                  &config);
      });
}

OPFORGE_SERVE(cudaGraphAddKernelNode, cudaGraphNode_t* node, cudaGraph_t graph,
              const cudaGraphNode_t* before, size_t count, const cudaKernelNodeParams* given) {
  return with_node(given, [&](const cudaKernelNodeParams* launch) {
    return __real_cudaGraphAddKernelNode(node, graph, before, count, launch);
  });
}

OPFORGE_SERVE(cudaGraphKernelNodeSetParams, cudaGraphNode_t node,
              const cudaKernelNodeParams* given) {
  return with_node(given, [&](const cudaKernelNodeParams* launch) {
    return __real_cudaGraphKernelNodeSetParams(node, launch);
  });
}

OPFORGE_SERVE(cudaGraphExecKernelNodeSetParams, cudaGraphExec_t graph, cudaGraphNode_t node,
              const cudaKernelNodeParams* given) {
  return with_node(given, [&](const cudaKernelNodeParams* launch) {
    return __real_cudaGraphExecKernelNodeSetParams(graph, node, launch);
  });
}

OPFORGE_SERVE(cudaGetSymbolAddress, void** address, const void* symbol) {
  *address = find(symbol).value;
  return *address != nullptr ? cudaSuccess : __real_cudaGetSymbolAddress(address, symbol);
}

OPFORGE_SERVE(cudaGetSymbolSize, size_t* size, const void* symbol) {
  *size = find(symbol).bytes;
  return *size != 0 ? cudaSuccess : __real_cudaGetSymbolSize(size, symbol);
}

OPFORGE_SERVE(cudaMemcpyToSymbol, const void* symbol, const void* source, size_t count,
              size_t offset, cudaMemcpyKind kind) {
  return with_variable(
      symbol, offset, count, [&](void* at) { return cudaMemcpy(at, source, count, kind); },
      [&] { return __real_cudaMemcpyToSymbol(symbol, source, count, offset, kind); });
}

OPFORGE_SERVE(cudaMemcpyFromSymbol, void* target, const void* symbol, size_t count, size_t offset,
              cudaMemcpyKind kind) {
  return with_variable(
      symbol, offset, count, [&](void* at) { return cudaMemcpy(target, at, count, kind); },
      [&] { return __real_cudaMemcpyFromSymbol(target, symbol, count, offset, kind); });
}

OPFORGE_SERVE(cudaMemcpyToSymbolAsync, const void* symbol, const void* source, size_t count,
              size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return with_variable(
      symbol, offset, count,
      [&](void* at) { return cudaMemcpyAsync(at, source, count, kind, stream); },
      [&] { return __real_cudaMemcpyToSymbolAsync(symbol, source, count, offset, kind, stream); });
}

OPFORGE_SERVE(cudaMemcpyFromSymbolAsync, void* target, const void* symbol, size_t count,
              size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return with_variable(
      symbol, offset, count,
      [&](void* at) { return cudaMemcpyAsync(target, at, count, kind, stream); },
      [&] {
        return __real_cudaMemcpyFromSymbolAsync(target, symbol, count, offset, kind, stream);
      });
}

// CUDA's headers use these names under `--default-stream per-thread`.

OPFORGE_SERVE(cudaLaunchKernel_ptsz, const void* on_host, dim3 grid, dim3 block, void** arguments,
              size_t shared, cudaStream_t stream) {
  return __wrap_cudaLaunchKernel(on_host, grid, block, arguments, shared, per_thread(stream));
}

OPFORGE_SERVE(cudaLaunchKernelExC_ptsz, const cudaLaunchConfig_t* given, const void* on_host,
              void** arguments) {
  cudaLaunchConfig_t config = *given;
  config.stream = per_thread(config.stream);
  return __wrap_cudaLaunchKernelExC(&config, on_host, arguments);
}

OPFORGE_SERVE(cudaLaunchCooperativeKernel_ptsz, const void* on_host, dim3 grid, dim3 block,
              void** arguments, size_t shared, cudaStream_t stream) {
  return __wrap_cudaLaunchCooperativeKernel(on_host, grid, block, arguments, shared,
                                            per_thread(stream));
}

OPFORGE_SERVE(cudaMemcpyToSymbolAsync_ptsz, const void* symbol, const void* source, size_t count,
              size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return __wrap_cudaMemcpyToSymbolAsync(symbol, source, count, offset, kind, per_thread(stream));
}

OPFORGE_SERVE(cudaMemcpyFromSymbolAsync_ptsz, void* target, const void* symbol, size_t count,
              size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return __wrap_cudaMemcpyFromSymbolAsync(target, symbol, count, offset, kind, per_thread(stream));
}

OPFORGE_SERVE(cudaMemcpyToSymbol_ptds, const void* symbol, const void* source, size_t count,
              size_t offset, cudaMemcpyKind kind) {
  const cudaError_t error =
      __wrap_cudaMemcpyToSymbolAsync(symbol, source, count, offset, kind, cudaStreamPerThread);
  return error != cudaSuccess ? error : cudaStreamSynchronize(cudaStreamPerThread);
}

OPFORGE_SERVE(cudaMemcpyFromSymbol_ptds, void* target, const void* symbol, size_t count,
              size_t offset, cudaMemcpyKind kind) {
  const cudaError_t error =
      __wrap_cudaMemcpyFromSymbolAsync(target, symbol, count, offset, kind, cudaStreamPerThread);
  return error != cudaSuccess ? error : cudaStreamSynchronize(cudaStreamPerThread);
}

namespace {

cudaError_t noted(int result) {
  if (result != cudaSuccess) {
    size_t size = 0;
    __real_cudaGetSymbolSize(&size, nullptr);
    own_error = static_cast<cudaError_t>(result);
  }
  return static_cast<cudaError_t>(result);
}

}  // namespace
// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier, misc-use-internal-linkage)
