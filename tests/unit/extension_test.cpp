#include "builder/extension/flags.hpp"
#include "builder/extension/kernel_bodies.hpp"
#include "builder/generate/module_contents.hpp"
#include "support/fields.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(KernelBodies, OnlyLineEndsAndLastingDirectivesStay) {
  EXPECT_EQ(without_kernel_bodies("__global__ void __launch_bounds__(32) k(int x = {}) {\n"
                                  "#pragma unroll\n"
                                  "#define N 2\n"
                                  "  if (x) { f(\"}\", '}', R\"a(\"})a\", 1'000); }  // }\n"
                                  "} int after() { return 1; }"),
            "__global__ void __launch_bounds__(32) k(int x = {}) {\n\n#define N 2\n\n"
            "} int after() { return 1; }");
}

TEST(KernelBodies, WhatIsInDoubtStays) {
  for (const char* text : {
           "__global__ void k(); void f() { g(); }",
           "#define KERNEL __global__\nvoid f() { g(); }",
           "/* __global__ */ void f() { g(); }",
           "__global__ void k() {\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n}\n}",
           "__global__ void k() { never_closed(",
       }) {
    EXPECT_EQ(without_kernel_bodies(text), text);
  }
}

TEST(ExtensionFlags, NvccsAreSortedByWhatTheyBearOn) {
  const Flags flags = from_nvcc(
      split(
          "-DA,B=2 -D C -UD -O3 -std=c++20 -use_fast_math -lineinfo --ftz false -t4 -gencode "
          "arch=compute_90,code=sm_90 --compiler-options '-fPIC,-DE' -Xptxas=-v,--maxrregcount=64",
          " "),
      "/");
  EXPECT_THAT(flags.macros, ElementsAre("-DA", "-DB=2", "-DC", "-UD", "-DE"));
  EXPECT_THAT(flags.language, ElementsAre("-std=c++17", "-O3", "-std=c++20"));
  EXPECT_THAT(flags.device, ElementsAre("--std=c++20", "--use_fast_math", "--generate-line-info",
                                        "--ftz=false", "--maxrregcount=64"));
}

TEST(ExtensionFlags, OneThatLacksItsValueIsNamed) {
  EXPECT_THAT([] { from_nvcc({"-Xcompiler"}, "/"); },
              ThrowsMessage<Error>(HasSubstr("-Xcompiler")));
}

TEST(ExtensionFlags, AnUnknownOneIsNotTakenForALibraryOrACountOfThreads) {
  for (const char* flag : {"-lto", "-time=times.csv", "-target-dir"}) {
    EXPECT_THAT([&] { from_nvcc({flag}, "/"); }, ThrowsMessage<Error>(HasSubstr(flag)));
  }
}

TEST(ModuleContents, ALaterFormatAsksForAnUpgrade) {
  EXPECT_THAT([] { ModuleContents(pack_fields({"opforge-module", "2"})); },
              ThrowsMessage<Error>(HasSubstr("Upgrade opforge")));
}

}  // namespace
}  // namespace opforge::internal
