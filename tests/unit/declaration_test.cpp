#include <set>

#include "ops/catalog.hpp"
#include "tests/support/host_framework.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

using testing::StrEq;
using testing::ThrowsMessage;

struct Weights {
  In<"weight: T[3*width width]"> weight;
  In<"bias?: fp32[rows width] broadcast unaligned"> bias;
};

struct Project {
  In<"x: T[rows width] rows"> x;
  Weights weights;
  InOut<"counts?: int8|uint8[2] unaligned"> counts;
  Out<"y: T[rows 3*width]"> y;
  Out<"sums: fp32[...]"> sums;

  void run(Call& call) const {
    call.allocate(sums, {x.size(0) + 1}, {.zeroed = true});
    const void* workspace = call.workspace(x.size(0) / 2);
    call.run([&] { EXPECT_NE(workspace, nullptr); });
  }
};

class Declarations : public testing::Test {
 protected:
  std::vector<Argument> call() { return framework.call<Project>({x, weight, bias, counts}); }

  std::string refusal() {
    std::string message = message_of(ErrorCode::invalid_argument, [&] { call(); });
    EXPECT_THAT(framework.log, IsEmpty());
    return message;
  }

  /// What is done before the results are allocated.
  std::vector<std::string> copies() {
    framework.log.clear();
    call();
    return {framework.log.begin(), std::ranges::find(framework.log, "empty fp16[4, 24]")};
  }

  HostFramework framework;
  View x = framework.tensor("x", {4, 8});
  View weight = framework.tensor("weight", {24, 8});
  View bias;
  View counts;
};

View shifted(View view, int bytes) {
  view.data = static_cast<std::byte*>(view.data) + bytes;
  return view;
}

View with_strides(View view, std::span<const std::int64_t> strides) {
  view.strides = strides;
  view.contiguous = false;
  return view;
}

TEST_F(Declarations, ListTheMembersOfInnerStructsInOrder) {
  const Declaration function = declare<Project>("project");
  std::vector<std::string> names(function.parameters.size());
  std::ranges::transform(function.parameters, names.begin(), &Parameter::name);
  EXPECT_THAT(names, ElementsAre("x", "weight", "bias", "counts", "y", "sums"));
  EXPECT_EQ(function.argument_count, 4);
}

TEST_F(Declarations, AllocateResultsAndWorkspaceAndThenRun) {
  counts = framework.tensor("counts", {2}, Element::uint8);
  const std::vector arguments = call();
  EXPECT_THAT(framework.log, ElementsAre("empty fp16[4, 24]", "zeros fp32[5]", "empty uint8[2]",
                                         "run", "written counts"));
  EXPECT_EQ(arguments[0].tensor.data, x.data);
  EXPECT_EQ(text_of(arguments[4].tensor.sizes), "[4, 24]");
}

TEST_F(Declarations, ADryCallGivesResultsAndDoesNothingElse) {
  framework.dry = true;
  x.is_lazy = true;
  counts = framework.tensor("counts", {2}, Element::int8);
  x.device = weight.device = counts.device = View::elsewhere;
  call();
  EXPECT_THAT(framework.log, ElementsAre("empty fp16[4, 24]", "zeros fp32[5]"));
}

TEST_F(Declarations, AWrongShapeIsNamedWithTheTensorThatGaveTheSize) {
  weight = framework.tensor("weight", {8, 8});
  EXPECT_EQ(
      refusal(),
      "weight is [8, 8], and must be [3 * width, width], where width is 8 because x is [4, 8]");
  x = framework.tensor("x", {8});
  EXPECT_EQ(refusal(), "x is [8], and must be [rows, width]");
}

TEST_F(Declarations, AWrongTypeIsTheFrameworksTypeError) {
  const auto refuses = [](const char* text) {
    return ThrowsMessage<std::domain_error>(StrEq(text));
  };
  counts = framework.tensor("counts", {2}, Element::int64);
  EXPECT_THAT([&] { call(); }, refuses("counts is int64, and must be int8 or uint8"));
  weight.element = Element::bf16;
  EXPECT_THAT([&] { call(); }, refuses("weight is bf16, and x is fp16"));
  x.element = Element::other;
  EXPECT_THAT([&] { call(); }, refuses("x is other, and must be fp32, fp16 or bf16"));
}

TEST_F(Declarations, AllTensorsMustBeOnOneGpu) {
  weight.device = 1;
  EXPECT_EQ(refusal(), "weight is on cuda:1, and x is on cuda:0");
  x.device = weight.device = View::on_host;
  EXPECT_EQ(refusal(), "x is on cpu, and must be on a CUDA device");
}

TEST_F(Declarations, ATensorIsCopiedOnlyIfItLiesOtherwiseThanItsRuleAsks) {
  static constexpr std::array<std::int64_t, 2> padded = {16, 1};
  static constexpr std::array<std::int64_t, 2> odd = {9, 1};
  const View plain_x = x;
  const View plain_weight = weight;
  x = with_strides(plain_x, padded);
  bias = shifted(framework.tensor("bias", {4, 8}, Element::fp32), 4);
  EXPECT_THAT(copies(), IsEmpty());
  x = with_strides(plain_x, odd);
  weight = with_strides(plain_weight, padded);
  EXPECT_THAT(copies(), ElementsAre("copy x[4, 8]", "copy weight[24, 8]"));
  x = shifted(plain_x, 2);
  weight = shifted(plain_weight, 8);
  bias = shifted(bias, 1);
  EXPECT_THAT(copies(), ElementsAre("copy x[4, 8]", "copy weight[24, 8]", "copy bias[4, 8]"));
}

TEST_F(Declarations, NoKernelIsGivenMemoryThatTheNegativeBitCovers) {
  x.is_lazy = true;
  EXPECT_THAT(copies(), ElementsAre("copy x[4, 8]"));
  EXPECT_NE(call()[0].tensor.data, x.data);
}

TEST_F(Declarations, ATensorIsBroadcastOrRefused) {
  bias = framework.tensor("bias", {3, 8}, Element::fp32);
  EXPECT_EQ(refusal(), "bias is [3, 8], and must broadcast to [4, 8]");
  bias = framework.tensor("bias", {8}, Element::fp32);
  EXPECT_THAT(copies(), ElementsAre("copy bias[4, 8]"));
}

TEST_F(Declarations, AWrittenTensorMustOwnItsElementsAndItsCopyIsCopiedBack) {
  static constexpr std::array<std::int64_t, 1> repeating = {0};
  static constexpr std::array<std::int64_t, 1> apart = {2};
  const View plain = framework.tensor("counts", {2}, Element::int8);
  counts = with_strides(plain, repeating);
  EXPECT_EQ(refusal(), "counts is expanded: its elements share memory");
  counts = plain;
  counts.data = x.data;
  EXPECT_EQ(refusal(), "counts is x, and must be a tensor of its own");
  counts = with_strides(plain, apart);
  EXPECT_THAT(copies(), ElementsAre("copy counts[2]"));
  EXPECT_EQ(framework.log.back(), "copy back counts");
}

TEST(DeclarationRules, AMalformedOneIsRefusedWithItsCause) {
  for (const auto& [rule, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"x: T", "has no shape in brackets"},
           {"x: [n]", "has no type"},
           {"x: fp64[n]", "has the unknown type fp64"},
           {"x: T[n] sorted", "has the unknown option sorted"},
           {"x?: T[n]", "uses the size n, which no earlier argument gives"},
           {"x: T[2*n]", "uses the size n, which no earlier argument gives"}}) {
    Declaration function{.name = "f"};
    const char* text = rule;
    EXPECT_EQ(message_of(ErrorCode::invalid_op, [&] { function.add({}, text); }),
              std::string("the parameter x of f ") + cause);
  }
}

TEST(DeclarationRules, NoTwoBuiltInFunctionsShareAName) {
  std::set<std::string> names;
  for (const Declaration& function : builtin_functions()) {
    EXPECT_TRUE(names.insert(function.name).second) << function.name;
  }
  EXPECT_TRUE(names.contains("attention"));
}

}  // namespace
}  // namespace opforge::internal
