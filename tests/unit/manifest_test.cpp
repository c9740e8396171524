#include "builder/generate/manifest.hpp"

#include "builder/generate/catalog.hpp"
#include "support/format.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

std::string refusal(const std::string& text) {
  return message_of(ErrorCode::invalid_op, [&] { parse_manifest(text, "my/op.toml"); });
}

std::string with_kernel(const std::string& rest) {
  return "name = 'op'\n[kernels.k]\nsource = 'k.cu'\n" + rest;
}

std::shared_ptr<const OpSource> op_with(const std::string& top, const std::string& kernel = "",
                                        const Strings& defines = {}) {
  const Scratch scratch;
  scratch.write("op.toml", top + "\n" + with_kernel(kernel));
  scratch.write("k.cu", "");
  return Catalog{}.open(scratch.path(), {.defines = defines});
}

Strings names_of(const OpSource& op) {
  Strings names;
  for (const Variant& variant : op.variants()) {
    names.push_back(variant.name + " = " + variant.entry);
  }
  return names;
}

TEST(Manifest, AMistakeGetsItsFileLineAndCause) {
  const std::vector<std::tuple<std::string, int, std::string>> mistakes = {
      {"", 1, "'name' is missing"},
      {"name = 'op'\n", 1, "'kernels' is missing"},
      {"\nname = op\n", 2, "while parsing"},
      {"name = 'a'\nname = 'b'\n", 2, "redefine"},
      {"name = '../op'\n", 1, "is not a name"},
      {"name = 3\n", 1, "must be one line of text"},
      {"format = true\n", 1, "only `format = 1`"},
      {"format = 2\n", 1, "only `format = 1`"},
      {"name = 'op'\nrequire = []\n", 2, "unknown key 'require'"},
      {"name = 'op'\nrequires = 'bf16'\n", 2, "must be a list"},
      {"name = 'op'\nuses = [\n'fp16',\n'fp4']\n", 4, "unknown feature 'fp4'"},
      {"name = 'op'\noptions = ['-I/etc']\n", 2, "'-I/etc' is not an option"},
      {"name = 'op'\noptions = ['--std=c++17 -I/etc']\n", 2, "is not an option"},
      {"name = 'op'\ndefines = ['1X']\n", 2, "is not a define"},
      {"name = 'op'\nkernels = []\n", 2, "must be a table"},
      {"name = 'op'\n\n[kernels.k]\nentry = 'k'\n", 3, "'source' is missing"},
      {with_kernel("axis.t = [1]\n"), 4, "unknown key 'axis'"},
      {with_kernel("axes.t = []\n"), 4, "needs values"},
      {with_kernel("axes.t = [1, 1]\n"), 4, "has '1' twice"},
      {with_kernel("axes.t = [1.5]\n"), 4, "must be one line of text"},
      {with_kernel("entry = \"k\\n#include </etc/passwd>\"\n"), 4, "must be one line of text"},
      {with_kernel("entry = 'k); int x = (1'\n"), 4, "is not a C++ name"},
      {with_kernel("entry = 'k<{u}>'\n"), 4, "'{u}' in 'entry' names no axis"},
      {with_kernel("entry = 'k'\naxes.t = [1]\n"), 4, "does not use the axis {t}"},
      {"name = 'op'\naxes = ['t']\n", 2, "'axes' must be a table"},
      {"name = 'op'\n[axes]\nt = []\n", 3, "the axis 't' needs values"},
      {with_kernel("[axes]\nt = [1]\n"), 5, "no kernel uses the shared axis 't'"},
      {with_kernel("axes.t = [2]\n[axes]\nt = [1]\n"), 6, "no kernel uses the shared axis 't'"},
      {with_kernel("entry = 'k<{t}, {u}>'\n[axes]\nt = [1]\n"), 4,
       "'{u}' in 'entry' names no axis"},
  };
  for (const auto& [text, line, cause] : mistakes) {
    EXPECT_THAT(
        refusal(text),
        testing::AllOf(testing::StartsWith(formatted("my/op.toml:{}: ", line)), HasSubstr(cause)))
        << text;
  }
}

TEST(Manifest, RefusesPastItsLimits) {
  std::string axes;
  std::string dotted = "a";
  for (int index = 0; index < 1000; ++index) {
    axes += formatted("axes.a{} = [0, 1]\n", index);
    dotted += ".a.a.a.a.a.a.a.a.a.a";
  }
  EXPECT_THAT(refusal(with_kernel(axes)), HasSubstr("at most 4096 variants"));
  EXPECT_THAT(refusal(dotted + " = 1"), HasSubstr("at most 256 dots"));
  EXPECT_THAT(refusal("a = " + std::string(60000, '[')), HasSubstr("nested"));
}

TEST(OpSource, VariantsAreEveryCombinationInTheOrderWritten) {
  EXPECT_THAT(names_of(*op_with(
                  "", "axes.type = { f64 = 'double', f32 = 'float' }\naxes.fast = [true, false]")),
              ElementsAre("k<f64, true> = k<double, true>", "k<f64, false> = k<double, false>",
                          "k<f32, true> = k<float, true>", "k<f32, false> = k<float, false>"));
  EXPECT_THAT(
      names_of(*op_with("", "entry = 'ns::f<{n}, {t}, {n}>'\naxes.t = ['int']\naxes.n = [8]")),
      ElementsAre("k<8, int> = ns::f<8, int, 8>"));
}

TEST(OpSource, AKernelFallsBackToTheSharedAxes) {
  const auto op = op_with("axes.t = { f32 = 'float' }\naxes.n = [1, 2]",
                          "entry = 'k<{n}, {t}>'\n"
                          "[kernels.own]\nsource = 'k.cu'\nentry = 'own<{t}, {n}>'\naxes.n = [8]\n"
                          "[kernels.plain]\nsource = 'k.cu'\n");
  const auto expected = ElementsAre("k<1, f32> = k<1, float>", "k<2, f32> = k<2, float>",
                                    "own<f32, 8> = own<float, 8>", "plain = plain");
  EXPECT_THAT(names_of(*op), expected);
  EXPECT_THAT(names_of(OpSource::decode(op->encode())), expected);
}

TEST(OpSource, SharingAnAxisChangesNoKey) {
  const auto shared = op_with("axes.n = [1, 2]", "entry = 'k<{n}>'");
  const auto own = op_with("", "axes.n = [1, 2]");
  EXPECT_EQ(shared->identity(), own->identity());
  EXPECT_EQ(shared->request(shared->variants()[1], {.sm = 80}).key(),
            own->request(own->variants()[1], {.sm = 80}).key());
}

TEST(OpSource, AnUnknownVariantIsAnsweredWithThoseThatExist) {
  const auto op = op_with("", "axes.t = ['float', 'double']\naxes.n = [1, 2]");
  EXPECT_EQ(op->variant("k< double,2 >").name, "k<double, 2>");
  EXPECT_THAT(message_of(ErrorCode::invalid_argument, [&] { std::ignore = op->variant("k<int>"); }),
              HasSubstr("It has k<float|double, 1|2>."));
}

TEST(OpSource, OnlyAnOpWithAHopperPathGetsSm90a) {
  const auto plain = op_with("");
  const auto hopper = op_with("uses = ['wgmma']");
  EXPECT_EQ(plain->preferred({.sm = 90}).name(), "sm_90");
  EXPECT_THAT(target_names(plain->choices(90).best), ElementsAre("sm_90", "sm_90a"));
  EXPECT_EQ(hopper->preferred({.sm = 90}).name(), "sm_90a");
  EXPECT_EQ(hopper->preferred({.sm = 90, .format = Target::Format::ptx}).name(), "compute_90");
  EXPECT_EQ(hopper->preferred({.sm = 100}).name(), "sm_100");
  EXPECT_THAT(target_names(hopper->choices(90).best), ElementsAre("sm_90a"));
  EXPECT_EQ(hopper->choices(90).fallback.front().name(), "sm_90");
}

TEST(OpSource, NoChoiceLacksARequiredFeature) {
  const auto op = op_with("requires = ['bf16']");
  EXPECT_THAT(op->choices(75).best, IsEmpty());
  EXPECT_THAT(target_names(op->choices(86).fallback), ElementsAre("compute_86", "compute_80"));
}

TEST(OpSource, TheKeyDependsOnWhatDefinesMeanAndNotOnTheirOrder) {
  const auto key = [](const std::string& top, const Strings& defines) {
    const auto op = op_with(top, "", defines);
    return op->request(op->variants()[0], {.sm = 80}).key();
  };
  EXPECT_EQ(key("", {"A", "B=2"}), key("defines = ['B=1']", {"B=2", "A=1"}));
  EXPECT_NE(key("", {"A", "B=2"}), key("", {"A", "B=3"}));
}

}  // namespace
}  // namespace opforge::internal
