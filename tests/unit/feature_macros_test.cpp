#include "builder/generate/feature_macros.hpp"

#include "builder/generate/catalog.hpp"
#include "support/format.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

/// The macros beyond the universal ones, in a release that has added a feature.
std::string later_macros(const std::string& source, const Strings& options = {},
                         std::string_view entry = "k", int sm = 89) {
  std::vector features(all_features.begin(), all_features.begin() + universal_features);
  features.push_back({static_cast<Feature>(universal_features), "fp8", "OPFORGE_HAS_FP8", 89});
  const std::map<std::string, std::string> files = {{"a.cu", "int a;"}, {"b.cuh", source}};
  const auto macros = feature_macros({.sm = sm}, {files, options, entry}, features);
  std::string text;
  for (const auto& [name, value] : std::span(macros).subspan(universal_features)) {
    text += formatted("{}={:d}", name, value);
  }
  return text;
}

constexpr const char* paster = "#define HAS(x) OPFORGE_HAS_##x\n";

TEST(FeatureMacros, ALaterOneIsDefinedWhereverItIsNamed) {
  const std::string defined = "OPFORGE_HAS_FP8=1";
  EXPECT_EQ(later_macros("#if OPFORGE_HAS_FP8"), defined);
  EXPECT_EQ(later_macros("#if OPFORGE_HAS_FP8", {}, "k", 80), "OPFORGE_HAS_FP8=0");
  EXPECT_EQ(later_macros("// OPFORGE_HAS_FP8X, OPFORGE_HAS_FP8."), defined);
  EXPECT_EQ(later_macros("#if FAST", {"-DFAST=OPFORGE_HAS_FP8"}), defined);
  EXPECT_EQ(later_macros("", {}, "k<OPFORGE_HAS_FP8>"), defined);
  EXPECT_EQ(later_macros(paster + std::string("#if HAS(FP8)")), defined);
  EXPECT_EQ(later_macros(paster, {"-DKIND=FP8"}), defined);
}

TEST(FeatureMacros, ALaterOneIsLeftOutOfEveryOtherSource) {
  EXPECT_EQ(later_macros("#if OPFORGE_HAS_FP16 // Not FP8. a##b"), "");
  EXPECT_EQ(later_macros("MY_OPFORGE_HAS_FP8 OPFORGE_HAS_FP8_MMA"), "");
  EXPECT_EQ(later_macros(paster + std::string("#if HAS(TMA)")), "");
  EXPECT_EQ(later_macros("// See OPFORGE_HAS_*, and FP8."), "");
  EXPECT_EQ(later_macros("#if OPFORGE_HAS_FP8", {"-DOPFORGE_HAS_FP8=0"}), "");
  EXPECT_EQ(later_macros("#if OPFORGE_HAS_FP8", {"-UOPFORGE_HAS_FP8"}), "");
}

// Users' bundles are found by these keys. If this fails, change the code and not the test.
TEST(FeatureMacros, TheKeysOfReleasedRequestsStayTheSame) {
  const Scratch scratch;
  scratch.write("op.toml", "name = 'op'\n[kernels.k]\nsource = 'k.cu'\n");
  scratch.write("k.cu", paster + std::string("__global__ void k(int* a) { *a = HAS(TMA); }\n"));
  const auto op = Catalog{}.open(scratch.path(), {});
  const auto key = [&](const char* target) {
    return op->request(op->variants()[0], Target::from_name(target).value_or(Target{})).key().hex();
  };
  EXPECT_EQ(key("sm_52"), "7712881f4c29b86dbd0cced1cd95926ec70d49504ce716e9071a3f62ebb369ad");
  EXPECT_EQ(key("sm_80"), "a44f4f98a2e88d373ddffcadf1ab68eadf4bd8d84a891b02a3b1598a4953e35a");
  EXPECT_EQ(key("sm_90a"), "cd5ae03bd1f4f665a91bc19a40fcaca212524afabb659179b9a6cb62699f2bdf");
  EXPECT_EQ(key("compute_90"), "9dc505969e2d10595b3b309c63ae6928949abba9fae1044dc75f7ec2996eb62d");
}

}  // namespace
}  // namespace opforge::internal
