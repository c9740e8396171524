#include "ops/host/gemm.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <optional>
#include <tuple>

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
  /// Without a workspace, and with one.
  std::array<cublaslt::Handle, 2> preferences{};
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
    preferences = {preference_for(0), preference_for(workspace_bytes)};
  }

  [[nodiscard]] cublaslt::Handle preference_for(std::uint64_t workspace) const {
    cublaslt::Handle preference = nullptr;
    check(create_preference(&preference));
    set(set_preference, preference, cublaslt::workspace_limit, workspace);
    set(set_preference, preference, cublaslt::reductions, cublaslt::reduce_in_compute_type);
    for (const int alignment : cublaslt::alignments) {
      set(set_preference, preference, alignment, std::uint32_t{16});
    }
    return preference;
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
  std::int64_t d_stride = rows();

  /// Of d.
  [[nodiscard]] std::int64_t rows() const { return a.transposed ? a.columns : a.rows; }
  [[nodiscard]] std::int64_t columns() const { return b.transposed ? b.rows : b.columns; }
};

/// A GEMM's descriptors and its algorithm, which cost more to make than the launch itself.
struct Gemm::Plan {
  Library::Owned description{nullptr, nullptr};
  Library::Owned a;
  Library::Owned b;
  Library::Owned d;
  /// Nothing if cuBLASLt has no algorithm for it.
  std::optional<cublaslt::Choice> choice;

  Plan(const Library& library, DType dtype, const Product& product, bool has_workspace)
      : a(library.layout(dtype, product.a.rows, product.a.columns, product.a.stride)),
        b(library.layout(dtype, product.b.rows, product.b.columns, product.b.stride)),
        d(library.layout(dtype, product.rows(), product.columns(), product.d_stride)) {
    cublaslt::Handle made = nullptr;
    library.check(library.create_product(&made, cublaslt::compute_in_fp32, cublaslt::fp32));
    description = {made, library.destroy_product};
    library.set(library.set_product, made, cublaslt::transposes_a, product.a.transposed ? 1 : 0);
    library.set(library.set_product, made, cublaslt::transposes_b, product.b.transposed ? 1 : 0);
    library.set(library.set_product, made, cublaslt::epilogue, product.epilogue);
    if (product.before_gelu != nullptr) {
      library.set(library.set_product, made, cublaslt::second_output_stride, product.rows());
    }
    point_at(library, product);

    cublaslt::Choice best{};
    int found = 0;
    const cublaslt::Status status =
        library.choose(library.handle, made, a.get(), b.get(), d.get(), d.get(),
                       library.preferences[has_workspace ? 1 : 0], 1, &best, &found);
    if (status != cublaslt::not_supported) {
      library.check(status);
      choice = found > 0 ? std::optional(best) : std::nullopt;
    }
  }

  /// The description holds these two addresses. So no two threads may share a plan.
  void point_at(const Library& library, const Product& product) const {
    if (product.bias != nullptr) {
      library.set(library.set_product, description.get(), cublaslt::bias_pointer, product.bias);
    }
    if (product.before_gelu != nullptr) {
      library.set(library.set_product, description.get(), cublaslt::second_output,
                  product.before_gelu);
    }
  }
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

void Gemm::forward(Sizes sizes, void* y, const void* x, const void* weight, const void* bias,
                   bool is_transposed) const {
  const auto [inputs, outputs, y_stride] = sizes;
  queue(
      {y,
       {weight, is_transposed ? outputs : inputs, is_transposed ? inputs : outputs, !is_transposed},
       {x, inputs, rows_},
       false,
       bias != nullptr ? cublaslt::add_bias : cublaslt::no_epilogue,
       bias,
       nullptr,
       y_stride});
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
  queue({of_x,
         {weight, sizes.inputs, sizes.outputs},
         {of_y, sizes.outputs, rows_, false, sizes.y_stride},
         adds});
}

void Gemm::of_weight(Sizes sizes, void* of_weight, const void* of_y, const void* x,
                     bool adds) const {
  queue({of_weight,
         {x, sizes.inputs, rows_},
         {of_y, sizes.outputs, rows_, true, sizes.y_stride},
         adds});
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

const Gemm::Plan& Gemm::plan_for(const Product& product) const {
  // The choice may depend on how the addresses in the description are aligned, up to 256 bytes.
  const auto alignment = [](const void* address) {
    return std::countr_zero(std::bit_cast<std::uintptr_t>(address) | 256U);
  };
  const auto sizes = [](const Product::Factor& each) {
    return std::tuple(each.rows, each.columns, each.stride, each.transposed);
  };
  const auto key = std::tuple(sizes(product.a), sizes(product.b), product.d_stride,
                              product.epilogue, dtype_, alignment(product.bias),
                              alignment(product.before_gelu), &library_, workspace_ != nullptr);
  constexpr std::size_t most_plans = 4096;
  thread_local std::map<std::remove_const_t<decltype(key)>, Plan> plans;
  if (plans.size() >= most_plans) {
    plans.clear();
  }
  return plans.try_emplace(key, library_, dtype_, product, workspace_ != nullptr).first->second;
}

bool Gemm::try_to_queue(const Product& product) const {
  const Plan& plan = plan_for(product);
  if (!plan.choice) {
    return false;
  }
  plan.point_at(library_, product);
  const float alpha = 1;
  const float beta = product.adds ? 1 : 0;
  library_.check(library_.multiply(
      library_.handle, plan.description.get(), &alpha, product.a.data, plan.a.get(), product.b.data,
      plan.b.get(), &beta, product.d, plan.d.get(), product.d, plan.d.get(),
      &plan.choice->algorithm, workspace_, workspace_ != nullptr ? workspace_bytes : 0, stream_));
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
    Product part = product;
    part.a = product.a.part(product.a.transposed, first, count);
    part.b = product.b.part(!product.b.transposed, first, count);
    if (first > 0) {
      part.adds = true;
      part.epilogue = cublaslt::no_epilogue;
      part.bias = nullptr;
    }
    queue_whole(part);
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
