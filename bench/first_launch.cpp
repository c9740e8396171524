#include <opforge/opforge.hpp>

#include <array>

#include "bench/bench.hpp"
#include "builder/service/cache_admin.hpp"
#include "builder/service/resolver.hpp"
#include "ops/catalog.hpp"
#include "ops/fused_adam/arguments.hpp"
#include "support/fields.hpp"
#include "support/stopwatch.hpp"
#include "tests/support/bare_driver.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t count = 1024;

/// A context and one small tensor, made with the driver alone.
AdamTensor existing_tensor() {
  set_device(0);
  CUdeviceptr address = 0;
  CUDA_CALL(cuMemAlloc, &address, 4 * count * sizeof(float));
  const std::vector<float> ones(4 * count, 1.0F);
  CUDA_CALL(cuMemcpyHtoD, address, ones.data(), ones.size() * sizeof(float));
  CUDA_CALL(cuCtxSynchronize);
  auto* data = std::bit_cast<float*>(address);
  return {data, data + count, data + 2 * count, data + 3 * count, count, DType::fp32, 1};
}

bool nvrtc_is_loaded() {
  return std::ranges::any_of(loaded_libraries(), [](const Path& library) {
    return library.filename().native().starts_with("libnvrtc");
  });
}

}  // namespace

Json measure_first_launch() {
  const std::array tensors = {existing_tensor()};
  const Stopwatch watch;
  const Builder builder;
  FusedAdam(builder).step(tensors);
  CUDA_CALL(cuCtxSynchronize);
  const double milliseconds = watch.milliseconds();
  return {{"ms", milliseconds},
          {"compiled", builder.compile_count()},
          {"nvrtc_loaded", nvrtc_is_loaded()}};
}

Json measure_bare_first_launch(const Path& nvrtc, const Path& cubin) {
  const AdamTensor tensor = existing_tensor();
  const NvrtcJob job =
      bare_job(*builtin_catalog().open_builtin("fused_adam"), "update<fp32>", nvrtc);
  adam::UpdateArguments arguments{
      .hyper = {.first = {0.9F, 0.1F, -0.1F}, .second = {0.9F, 0.1F, -0.1F}}};
  std::ranges::fill(std::span(arguments.table.first_tile).subspan(1), 1);
  arguments.table.entries[0] = {tensor.param, tensor.grad, tensor.exp_avg, tensor.exp_avg_sq,
                                nullptr,      nullptr,     {count, 0},     1};
  std::array<void*, 1> pointers = {&arguments};

  const Stopwatch watch;
  Strings saved;
  if (const auto file = File::open_if_present(cubin)) {
    saved = unpack_fields(file->read_all(largest_blob)).value_or(Strings{});
  } else {
    const Artifact artifact = run_nvrtc(job);
    saved = {artifact.symbol, artifact.image};
  }
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUDA_CALL(cuModuleLoadData, &module, saved.at(1).data());
  CUDA_CALL(cuModuleGetFunction, &function, module, saved.at(0).c_str());
  CUDA_CALL(cuLaunchKernel, function, 1, 1, 1, device::tile_threads, 1, 1, 0, nullptr,
            pointers.data(), nullptr);
  CUDA_CALL(cuCtxSynchronize);
  const double milliseconds = watch.milliseconds();
  write_atomically(cubin, pack_fields(saved), cubin.parent_path(), 0644);
  return {{"ms", milliseconds}};
}

Json measure_resolve(const std::string& op, const std::string& variant) {
  const auto source = builtin_catalog().open(op, {});
  const Stopwatch watch;
  Resolver resolver(Settings::from_environment());
  Compiler compiler(Compiler::Isolation::users_sources);
  const Resolved resolved = resolver.resolve(
      *source, variant.empty() ? source->variants().front() : source->variant(variant), {.sm = 90},
      compiler);
  const double milliseconds = watch.milliseconds();
  constexpr std::array origins = {"bundle", "cache", "remote", "compiler", "worker"};
  return {{"ms", milliseconds},
          {"origin", origins.at(static_cast<std::size_t>(resolved.origin))},
          {"bytes", encode_artifact(resolved.artifact).size()}};
}

Json fill_cache(int entries) {
  Cache cache(Settings::from_environment().cache);
  for (int index = 0; index < entries; ++index) {
    const std::string name = formatted("filler_{}", index);
    cache.find_or_make(Digest::of(name), [&] {
      return Blob{{.kind = artifact_kind, .name = name, .target = "sm_90"},
                  std::string(16384, 'x')};
    });
  }
  return {{"entries", summarize(cache, Freshness::reconciled).entries}};
}

}  // namespace opforge::internal
