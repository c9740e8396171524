#include "builder/sources/source_set.hpp"

#include <sys/stat.h>

#include "builder/sources/include_scanner.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

Strings included_by(std::string_view text) {
  Strings names;
  for (const HeaderName& header : scan_includes(text).names) {
    if (header.use != HeaderName::Use::defined) {
      names.emplace_back(header.name);
    }
  }
  return names;
}

SourceSet collect(const Scratch& scratch, const Strings& defines = {}) {
  return collect_sources("main.cu", {.home = scratch.path() / "op",
                                     .include_folders = {scratch.path() / "inc"},
                                     .defines = defines});
}

TEST(IncludeScanner, FindsEverySpellingOfAnInclude) {
  EXPECT_THAT(included_by("#include \"a.h\"\n  #  include <b/c.h>\n/* x */ #include/**/\"d.h\"\n"
                          "#include \\\n\"e.h\"\n#if __has_include( <f.h> )\nint n = 1'000; "
                          "/*\n*/\n#include\"g.h\""),
              ElementsAre("a.h", "b/c.h", "d.h", "e.h", "f.h", "g.h"));
}

TEST(IncludeScanner, IgnoresCommentsAndStrings) {
  EXPECT_THAT(
      included_by(
          "// #include \"a.h\" \\\n#include \"b.h\"\n/*\n#include \"c.h\"\n*/\n"
          "auto s = R\"x(\n#include \"d.h\"\n)\"\n)x\"; auto t = \"/*\";\n#include \"real.h\"\n"),
      ElementsAre("real.h"));
}

TEST(IncludeScanner, SurvivesTextCutAnywhere) {
  const std::string text =
      "#include \"a.h\"\n#define B <b.h>\nR\"(x)\" '\\'' /* c */ \"\\\"\"\n#include B\n";
  for (std::size_t size = 0; size <= text.size(); ++size) {
    EXPECT_EQ(included_by(text.substr(0, size)).size(), size >= 14 ? 1U : 0U) << size;
  }
}

TEST(SourceSet, KeepsHeadersOfOneNameApart) {
  const Scratch scratch;
  scratch.write("op/main.cu",
                "#include \"util.h\"\n#include <util.h>\n#include \"../other/util.h\"\n#include "
                "<cuda_fp16.h>\n");
  scratch.write("op/util.h", "own");
  scratch.write("inc/util.h", "included");
  scratch.write("other/util.h", "sibling");
  const SourceSet set = collect(scratch);
  Strings texts;
  for (const auto& name : included_by(set.files.at(set.root))) {
    texts.push_back(set.files.contains(name) ? set.files.at(name) : "external");
  }
  EXPECT_THAT(texts, ElementsAre("own", "included", "sibling", "external"));
  EXPECT_THAT(set.external, ElementsAre("cuda_fp16.h"));
}

TEST(SourceSet, HoldsNoAbsolutePath) {
  const Scratch first;
  const Scratch second;
  for (const Scratch* scratch : {&first, &second}) {
    scratch->write("op/main.cu", "#include \"" + (scratch->path() / "far.h").native() + "\"\n");
    scratch->write("far.h", "far");
  }
  EXPECT_EQ(collect(first).digest, collect(second).digest);
  second.write("far.h", "changed");
  EXPECT_NE(collect(first).digest, collect(second).digest);
}

TEST(SourceSet, IsTheSameHoweverTheFileWasSaved) {
  const Scratch plain;
  const Scratch windows;
  plain.write("op/main.cu", "int a;\nint b;\n");
  windows.write("op/main.cu", "\xef\xbb\xbfint a;\r\nint b;\r\n");
  EXPECT_EQ(collect(plain).digest, collect(windows).digest);
}

TEST(SourceSet, FollowsAnIncludeThatAMacroNames) {
  const Scratch scratch;
  scratch.write("op/main.cu", "#define FIRST \"first.h\"\n#include FIRST\n#include SECOND\n");
  scratch.write("op/first.h", "1");
  scratch.write("op/second.h", "2");
  const SourceSet set = collect(scratch, {"SECOND=\"second.h\""});
  EXPECT_EQ(set.files.at("op/first.h"), "1");
  EXPECT_EQ(set.files.at("op/second.h"), "2");
}

TEST(SourceSet, EndsOnCyclesOfIncludesAndOfLinks) {
  const Scratch scratch;
  scratch.write("op/main.cu", "#include \"loop/main.cu\"\n#include \"main.cu\"\n");
  std::filesystem::create_directory_symlink(".", scratch.path() / "op/loop");
  EXPECT_EQ(collect(scratch).files.size(), 1U);
}

TEST(SourceSet, RefusesWhatIsNotText) {
  const Scratch scratch;
  const auto refusal = [&] { return message_of(ErrorCode::invalid_op, [&] { collect(scratch); }); };
  scratch.write("op/main.cu", std::string("\xff\xfei\0n\0", 6));
  EXPECT_THAT(refusal(), HasSubstr("UTF-16"));
  scratch.write("op/main.cu", std::string("ELF\0", 4));
  EXPECT_THAT(refusal(), HasSubstr("zero byte"));
  scratch.write("op/main.cu", "#include \"pipe\"\n");
  ASSERT_EQ(mkfifo((scratch.path() / "op/pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal(), HasSubstr("not a regular file"));
}

TEST(SourceSet, RefusesPastItsLimits) {
  const Scratch scratch;
  const auto refusal = [&] { return message_of(ErrorCode::invalid_op, [&] { collect(scratch); }); };
  scratch.write("op/main.cu", "");
  std::filesystem::resize_file(scratch.path() / "op/main.cu", largest_source_file + 1);
  EXPECT_THAT(refusal(), HasSubstr("the limit is 16.00 MiB"));
  scratch.write("op/main.cu", "#include \"0\"\n");
  for (std::size_t index = 0; index < most_source_files; ++index) {
    scratch.write("op/" + std::to_string(index),
                  "#include \"" + std::to_string(index + 1) + "\"\n");
  }
  EXPECT_THAT(refusal(), HasSubstr("at most 4096 files"));
}

}  // namespace
}  // namespace opforge::internal
