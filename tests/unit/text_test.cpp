#include "support/text.hpp"

#include "support/fields.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

TEST(Size, IsReadAsPeopleWriteIt) {
  const std::map<std::string, std::uint64_t> sizes = {{"0", 0},
                                                      {"4096", 4096},
                                                      {"12 b", 12},
                                                      {"500M", 500'000'000},
                                                      {"500mb", 500'000'000},
                                                      {"1.5 G", 1'500'000'000},
                                                      {"2 GiB", 2ULL << 30},
                                                      {"2gi", 2ULL << 30},
                                                      {" 64KiB ", 65536},
                                                      {"\"1T\"", 1'000'000'000'000},
                                                      {".5k", 500}};
  for (const auto& [text, bytes] : sizes) {
    EXPECT_EQ(parse_size(text), bytes) << text;
  }
}

TEST(Size, NonsenseIsRefused) {
  for (const char* text :
       {"", "big", "-1G", "1,5G", "1.2.3", "5X", "5 GiBs", "1e9", "nan", "G", "99999999T"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Quote, ShowsControlCharactersAndCutsLongText) {
  EXPECT_EQ(quote("a\033[2J\n"), "'a\\x1b[2J\\x0a'");
  EXPECT_LT(quote(std::string(100000, 'x')).size(), 300U);
}

TEST(Printable, SpellsOutWhatCommandsATerminal) {
  EXPECT_EQ(detail::printable("\033]0;x\a over\rwritten\b\x7f"),
            "\\x1b]0;x\\x07 over\\x0dwritten\\x08\\u007f");
  EXPECT_EQ(detail::printable("\xc2\x9bK \x9b\x9bK"), "\\u009bK \\u009b\\u009bK");
  EXPECT_STREQ(Error(ErrorCode::io, "\033[2J").what(), "\\x1b[2J");
}

TEST(Printable, LeavesTextAlone) {
  const std::string text = "\ta\r\n\f \u03bb \u201c\u00a0\U0001f600 d\xe9j\xe0 \xff \\x1b";
  EXPECT_EQ(detail::printable(text), text);
}

TEST(Fields, SurviveARoundTripAndNoticeTruncation) {
  const Strings fields = {"", std::string("a\0b", 3), "last"};
  const std::string bytes = pack_fields(fields);
  EXPECT_EQ(unpack_fields(bytes), fields);
  EXPECT_EQ(unpack_fields(bytes.substr(0, bytes.size() - 1)), std::nullopt);
  EXPECT_EQ(unpack_fields(std::string(8, '\xff')), std::nullopt);
}

TEST(Digest, IsBlake2b256) {
  // What `printf abc | b2sum -l 256` prints.
  const std::string hex = "bddd813c634239723171ef3fee98579b94964e3bb1cb3e427262c8c068d52319";
  EXPECT_EQ(Digest::of("abc").hex(), hex);
  EXPECT_EQ(Digest::from_hex(hex), Digest::of("abc"));
  EXPECT_EQ(Digest::from_hex("z" + hex.substr(1)), std::nullopt);
}

TEST(Digest, DependsOnWhereFieldsEnd) {
  EXPECT_NE(Digest::of_fields({"ab", "c"}), Digest::of_fields({"a", "bc"}));
}

}  // namespace
}  // namespace opforge::internal
