#include "ops/host/gemm.hpp"

#include <algorithm>
#include <memory>

#include "builder/probe/cublaslt_search.hpp"
#include "ops/host/cublaslt.hpp"
#include "ops/host/dtypes.hpp"
#include "support/error.hpp"
#include "support/memo.hpp"
#include "support/shared_library.hpp"

namespace opforge::internal {

/// For one device. Its handles last as long as the process.
struct Gemm::Library : cublaslt::Functions {
  using Owned = std::unique_ptr<void, Destroy>;

  cublaslt::Handle handle = nullptr;
  cublaslt::Handle preference = nullptr;
  /// Where an epilogue has no fast kernel, cuBLASLt silently takes one that is several times
  /// slower.
  bool is_hopper;

  Library(const SharedLibrary& library, const Gpu& gpu) : Functions{}, is_hopper(gpu.sm == 90) {
    library.bind(describe, "cublasLtGetStatusString");
    library.bind(create, "cublasLtCreate");
    library.bind(create_product, "cublasLtMatmulDescCreate");
    library.bind(set_product, "cublasLtMatmulDescSetAttribute");
    library.bind(destroy_product, "cublasLtMatmulDescDestroy");
    library.bind(create_layout, "cublasLtMatrixLayoutCreate");
    library.bind(destroy_layout, "cublasLtMatrixLayoutDestroy");
    library.bind(create_preference, "cublasLtMatmulPreferenceCreate");
    library.bind(set_preference, "cublasLtMatmulPreferenceSetAttribute");
    library.bind(choose, "cublasLtMatmulAlgoGetHeuristic");
    library.bind(multiply, "cublasLtMatmul");
    check(create(&handle));
    check(create_preference(&preference));
    set(set_preference, preference, cublaslt::workspace_limit, std::uint64_t{workspace_bytes});
    set(set_preference, preference, cublaslt::reductions, cublaslt::reduce_in_compute_type);
    for (const int alignment : cublaslt::alignments) {
      set(set_preference, preference, alignment, std::uint32_t{16});
    }
  }

  void check(cublaslt::Status status) const {
    if (status != 0) {
      fail(ErrorCode::driver, "cuBLASLt failed: {}", describe(status));
    }
  }

  template <typename Value>
  void set(Set setter, cublaslt::Handle holder, int attribute, const Value& value) const {
    check(setter(holder, attribute, static_cast<const void*>(&value), sizeof value));
  }

  [[nodiscard]] Owned layout(DType dtype, std::int64_t rows, std::int64_t columns,
                             std::int64_t stride) const {
    constexpr std::array types = {cublaslt::fp32, cublaslt::fp16, cublaslt::bf16};
    cublaslt::Handle made = nullptr;
    check(create_layout(&made, types[static_cast<std::size_t>(dtype)], rows, columns, stride));
    return {made, destroy_layout};
  }
};

/// d = a * b, by columns as cuBLASLt has them. So each of our matrices is seen transposed.
struct Gemm::Product {
  struct Factor {
    const void* data;
    std::int64_t rows;
    std::int64_t columns;
    bool transposed = false;
    std::int64_t stride = rows;

    /// Of fp32's rows, or else columns.
    [[nodiscard]] Factor part(bool of_rows, std::int64_t first, std::int64_t count) const {
      return {static_cast<const float*>(data) + first * (of_rows ? 1 : stride),
              of_rows ? count : rows, of_rows ? columns : count, transposed, stride};
    }
  };
  void* d;
  Factor a;
  Factor b;
  bool adds = false;
  std::uint32_t epilogue = cublaslt::no_epilogue;
  const void* bias = nullptr;
  const void* before_gelu = nullptr;
};

const Gemm::Library& Gemm::library_for(int device) {
  static auto* by_device = new Memo<int, std::shared_ptr<const Library>>;
  return *by_device->get(device, [&] {
    const Gpu gpu = describe_gpu(device);
    const auto found = find_cublaslt(gpu);
    if (!found) {
      throw Error(ErrorCode::unsupported, cublaslt_problem(gpu));
    }
    return std::make_shared<const Library>(SharedLibrary(found->path), gpu);
  });
}

Gemm::Gemm(int device, DType dtype, std::int64_t rows, void* workspace, Stream stream)
    : library_(library_for(device)),
      dtype_(dtype),
      rows_(rows),
      workspace_(workspace),
      stream_(stream) {}

void Gemm::forward(Sizes sizes, void* y, const void* x, const void* weight,
                   const void* bias) const {
  queue({y,
         {weight, sizes.inputs, sizes.outputs, true},
         {x, sizes.inputs, rows_},
         false,
         cublaslt::add_bias,
         bias});
}

bool Gemm::forward_with_gelu(Sizes sizes, void* after, void* y, const void* x, const void* weight,
                             const void* bias) const {
  return library_.is_hopper && dtype_ != DType::fp32 &&
         try_to_queue({after,
                       {weight, sizes.inputs, sizes.outputs, true},
                       {x, sizes.inputs, rows_},
                       false,
                       cublaslt::add_bias_and_gelu,
                       bias,
                       y});
}

void Gemm::of_input(Sizes sizes, void* of_x, const void* of_y, const void* weight,
                    bool adds) const {
  queue({of_x, {weight, sizes.inputs, sizes.outputs}, {of_y, sizes.outputs, rows_}, adds});
}

void Gemm::of_weight(Sizes sizes, void* of_weight, const void* of_y, const void* x) const {
  queue({of_weight, {x, sizes.inputs, rows_}, {of_y, sizes.outputs, rows_, true}});
}

bool Gemm::of_weight_and_bias(Sizes sizes, void* of_weight, void* of_bias, const void* of_y,
                              const void* x) const {
  return dtype_ != DType::fp32 && try_to_queue({of_weight,
                                                {x, sizes.inputs, rows_},
                                                {of_y, sizes.outputs, rows_, true},
                                                false,
                                                cublaslt::sum_b,
                                                of_bias});
}

// cuBLASLt remembers its choices, so none is kept here.
bool Gemm::try_to_queue(const Product& product) const {
  const auto& [d, a, b, adds, epilogue, bias, before_gelu] = product;
  cublaslt::Handle made = nullptr;
  library_.check(library_.create_product(&made, cublaslt::compute_in_fp32, cublaslt::fp32));
  const Library::Owned description(made, library_.destroy_product);
  library_.set(library_.set_product, made, cublaslt::transposes_a, a.transposed ? 1 : 0);
  library_.set(library_.set_product, made, cublaslt::transposes_b, b.transposed ? 1 : 0);
  library_.set(library_.set_product, made, cublaslt::epilogue, epilogue);
  library_.set(library_.set_product, made, cublaslt::bias_pointer, bias);
  const auto a_layout = library_.layout(dtype_, a.rows, a.columns, a.stride);
  const auto b_layout = library_.layout(dtype_, b.rows, b.columns, b.stride);
  const std::int64_t d_rows = a.transposed ? a.columns : a.rows;
  const auto d_layout = library_.layout(dtype_, d_rows, b.transposed ? b.rows : b.columns, d_rows);
  if (before_gelu != nullptr) {
    library_.set(library_.set_product, made, cublaslt::second_output, before_gelu);
    library_.set(library_.set_product, made, cublaslt::second_output_stride, d_rows);
  }

  cublaslt::Choice choice{};
  int found = 0;
  const cublaslt::Status status =
      library_.choose(library_.handle, made, a_layout.get(), b_layout.get(), d_layout.get(),
                      d_layout.get(), library_.preference, 1, &choice, &found);
  if (status == cublaslt::not_supported || (status == 0 && found == 0)) {
    return false;
  }
  library_.check(status);
  const float alpha = 1;
  const float beta = adds ? 1 : 0;
  library_.check(library_.multiply(library_.handle, made, &alpha, a.data, a_layout.get(), b.data,
                                   b_layout.get(), &beta, d, d_layout.get(), d, d_layout.get(),
                                   &choice.algorithm, workspace_, workspace_bytes, stream_));
  return true;
}

// cuBLASLt adds one term after another, and past a thousand or so, fp32 shows their roundings.
void Gemm::queue(const Product& product) const {
  if (dtype_ != DType::fp32) {
    queue_whole(product);
    return;
  }
  constexpr std::int64_t run = 1024;
  constexpr std::int64_t most_parts = 16;
  const std::int64_t depth = product.a.transposed ? product.a.rows : product.a.columns;
  const std::int64_t step = (1 + (depth - 1) / (most_parts * run)) * run;
  for (std::int64_t first = 0; first < depth; first += step) {
    const std::int64_t count = std::min(step, depth - first);
    const auto a = product.a.part(product.a.transposed, first, count);
    const auto b = product.b.part(!product.b.transposed, first, count);
    queue_whole(first == 0 ? Product{product.d, a, b, product.adds, product.epilogue, product.bias}
                           : Product{product.d, a, b, true});
  }
}

void Gemm::queue_whole(const Product& product) const {
  if (!try_to_queue(product)) {
    fail(ErrorCode::unsupported,
         "cuBLASLt cannot multiply [{}, {}] and [{}, {}] in {} on this GPU. bf16 needs sm_80.",
         product.b.columns, product.b.rows, product.a.columns, product.a.rows,
         info_of(dtype_).name);
  }
}

}  // namespace opforge::internal
