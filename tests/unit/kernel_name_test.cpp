#include "builder/generate/kernel_name.hpp"

#include "builder/generate/catalog.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

class KernelNames : public testing::Test {
 protected:
  KernelNames() { folder_.write("k.cu", ""); }

  [[nodiscard]] std::string chosen(std::string_view name) const {
    const Outline outline{
        .kernels = {
            {.name = "a::scale", .template_parameters = {{"T", "typename"}, {"N", "int", "4"}}},
            {.name = "a::fill", .parameters = {{.type = "float*"}}, .overload = "(float*)"},
            {.name = "a::fill", .parameters = {{.type = "const int*"}}, .overload = "(const int*)"},
            {.name = "a::copy"},
            {.name = "b::copy"}}};
    return choose_variant(*Catalog{}.open(folder_.path() / "k.cu", {}), outline, name).name;
  }
  [[nodiscard]] std::string refusal(std::string_view name) const {
    return message_of(ErrorCode::invalid_argument, [&] { std::ignore = chosen(name); });
  }

 private:
  Scratch folder_;
};

TEST_F(KernelNames, SpellingsOfOneInstanceGiveOneVariant) {
  for (const char* name : {"scale<half>", "::a::scale< __half,4 >", " a :: scale<__half>"}) {
    EXPECT_EQ(chosen(name), "a::scale<__half>");
  }
  EXPECT_EQ(chosen("scale<P<int,(1 > 2)> , 8>"), "a::scale<P<int, (1>2)>, 8>");
  EXPECT_EQ(chosen("fill( const int * )"), "a::fill(const int*)");
}

TEST_F(KernelNames, WhatIsUnclearIsRefusedWithTheChoices) {
  EXPECT_THAT(refusal("fill"), HasSubstr("a::fill(float*); a::fill(const int*)"));
  EXPECT_THAT(refusal("copy"), HasSubstr("a::copy; b::copy"));
  EXPECT_THAT(refusal("scale"), HasSubstr("template <typename T, int N = 4> a::scale()"));
  EXPECT_THAT(refusal("b::copy<int>"), HasSubstr("is given 1 template arguments"));
  EXPECT_THAT(refusal("cale<int>"), HasSubstr("has no kernel 'cale<int>'. It has a::scale,"));
}

TEST_F(KernelNames, ANameCannotLeaveItsExpression) {
  for (const std::string& name : Strings{
           "", "()", "scale<int>); int x = (1", "scale<int\n#error\n>", "scale<int/*>",
           "scale<[]{}>", "a:scale<int>", "scale<int", "scale<" + std::string(5000, 'x') + ">"}) {
    EXPECT_THAT(refusal(name), HasSubstr("is not a kernel's name"));
  }
}

TEST(SourceOptions, TakeNvrtcsShortFormsAndRefuseTheRest) {
  const SourceOptions checked = SourceOptions{.options = {"-std=c++17", "-DA=1", "--define-macro=B",
                                                          "-I/", "-lineinfo", "-O3"}}
                                    .checked();
  EXPECT_THAT(checked.options, ElementsAre("--std=c++17", "--generate-line-info"));
  EXPECT_THAT(checked.defines, ElementsAre("A=1", "B"));
  EXPECT_THAT(checked.include_folders, ElementsAre("/"));
  for (const char* option : {"-arch=sm_80", "--pre-include=/etc/passwd", "fast"}) {
    EXPECT_THAT(message_of(ErrorCode::invalid_argument,
                           [&] { std::ignore = SourceOptions{.options = {option}}.checked(); }),
                HasSubstr(option));
  }
}

}  // namespace
}  // namespace opforge::internal
