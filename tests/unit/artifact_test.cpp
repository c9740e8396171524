#include "builder/compile/artifact.hpp"

#include <algorithm>

#include "builder/service/resolver.hpp"
#include "ops/catalog.hpp"
#include "support/fields.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

constexpr const char* kernels = R"(
struct Pair { char tag; double value; };
struct Empty {};
__global__ void __launch_bounds__(96) mixed(float* p, Pair pair, bool flag, short small, Empty, double d) {
  *p = pair.value + flag + small + d;
}
struct Views { float* read; long count; float* written[2]; };
__device__ __noinline__ float opaque(float* p) { return atomicAdd(p, 1); }
__global__ void writing(float* out, float* in, float* summed, float* passed, float* either, Views views) {
  for (float* p = in + threadIdx.x; p < in + views.count; p += 32) {
    (*p > 0 ? out : either)[p[1] > 0] = __ldg(p) + views.read[1] + opaque(passed);
    atomicAdd(summed, 1);
  }
  asm volatile("{ .reg .b64 t; mov.b64 t, %0; st.f32 [t+4], 0f00000000; }" ::"l"(views.written[1]));
}
extern "C" __global__ void bare() {}
__global__ void spilling(float* p, int n) {
  float local[300];
  for (int i = 0; i < 300; ++i) local[i] = p[i];
  p[0] = local[n];
}
)";

/// With every NVRTC that is here, as a cubin and as PTX.
std::vector<Artifact> compile_everywhere(const std::string& kernel) {
  const Scratch scratch;
  scratch.write("op/op.toml", "name = 'op'\nkernels." + kernel + ".source = 'k.cu'\n");
  scratch.write("op/k.cu", kernels);
  const auto op = builtin_catalog().open(scratch.path() / "op", {});
  Resolver resolver({.cache = {.folder = scratch.path() / "cache"}});
  Compiler compiler;
  std::vector<Artifact> artifacts;
  for (const NvrtcCandidate& nvrtc : resolver.toolchains().all(compiler)) {
    for (const auto format : {Target::Format::cubin, Target::Format::ptx}) {
      if (const auto& install = nvrtc.install) {
        const Request request = op->request(op->variants()[0], {.sm = 80, .format = format});
        artifacts.push_back(resolver.from_nvrtc(request, *install, compiler).artifact);
      }
    }
  }
  EXPECT_THAT(artifacts, testing::Not(IsEmpty()));
  return artifacts;
}

TEST(Artifact, KnowsItsKernelsParametersAndThreadBound) {
  for (const Artifact& artifact : compile_everywhere("mixed")) {
    EXPECT_THAT(artifact.parameter_sizes, ElementsAre(8, 16, 1, 2, 1, 8));
    EXPECT_EQ(artifact.max_threads, 96);
    EXPECT_EQ(artifact.registers > 0, !artifact.target.is_ptx());
    EXPECT_EQ(artifact.image.starts_with("\177ELF"), !artifact.target.is_ptx());
  }
  for (const Artifact& artifact : compile_everywhere("bare")) {
    EXPECT_EQ(artifact.symbol, "bare");
    EXPECT_THAT(artifact.parameter_sizes, IsEmpty());
    EXPECT_EQ(artifact.max_threads, 0);
  }
}

TEST(Artifact, KnowsWhichPointersItsKernelWritesThrough) {
  for (const Artifact& artifact : compile_everywhere("writing")) {
    std::vector<std::vector<std::uint32_t>> offsets;
    std::ranges::transform(artifact.parameters, std::back_inserter(offsets),
                           &Slot::written_offsets);
    EXPECT_THAT(offsets, ElementsAre(ElementsAre(0), IsEmpty(), ElementsAre(0), ElementsAre(0),
                                     ElementsAre(0), ElementsAre(24)));
    std::vector<bool> unread;
    std::ranges::transform(artifact.parameters, std::back_inserter(unread), &Slot::is_write_only);
    EXPECT_THAT(unread, ElementsAre(true, false, false, false, true, false));
  }
}

TEST(Artifact, KnowsItsKernelsUseOfLocalMemory) {
  for (const Artifact& artifact : compile_everywhere("spilling")) {
    EXPECT_EQ(artifact.stack_bytes >= 1200, !artifact.target.is_ptx());
  }
}

TEST(Artifact, OfAnotherFormatOrMalformedIsRefused) {
  EXPECT_THAT(message_of(ErrorCode::io, [] { decode_artifact(pack_fields({"2", "{}", ""})); }),
              HasSubstr("format 1"));
  EXPECT_THAT(message_of(ErrorCode::io, [] { decode_artifact(pack_fields({"1", "{}", ""})); }),
              HasSubstr("malformed"));
}

TEST(Artifact, FromANewerNvrtcLoadsOnlyAsACubinOfTheDriversMajorVersion) {
  const Target cubin{.sm = 80};
  const Target ptx{.sm = 80, .format = Target::Format::ptx};
  const CudaVersion driver{12, 4};
  EXPECT_TRUE(driver_loads(driver, {12, 9}, cubin));
  EXPECT_FALSE(driver_loads(driver, {13, 0}, cubin));
  EXPECT_TRUE(driver_loads(driver, {12, 4}, ptx));
  EXPECT_FALSE(driver_loads(driver, {12, 9}, ptx));
}

}  // namespace
}  // namespace opforge::internal
