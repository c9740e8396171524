#include "cache/remote/address.hpp"
#include "support/hash.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

TEST(RedisAddress, TakesTheUsualFormsOfAUrl) {
  for (const auto& [url, text, user, password] : std::vector<std::array<std::string, 4>>{
           {"redis://cache", "redis://cache:6379", "", ""},
           {" Valkey://cache.local:7000/2/\n", "redis://cache.local:7000/2", "", ""},
           {"redis://word@cache/", "redis://cache:6379", "", "word"},
           {"redis://:a@b/c:d@cache", "redis://cache:6379", "", "a@b/c:d"},
           {"redis://me:%40%2f%zz%@[::1]:1", "redis://[::1]:1", "me", "@/%zz%"},
           {"redis://[::1]", "redis://[::1]:6379", "", ""}}) {
    const auto address = RedisAddress::parse(url);
    EXPECT_EQ(std::tuple(address.text(), address.user, address.password),
              std::tuple(text, user, password));
  }
}

TEST(RedisAddress, RefusesTheRestWithoutRepeatingIt) {
  for (const char* url : {"", "hunter2:6379", "http://hunter2", "redis://", "redis://:hunter2",
                          "redis://me:hunter2", "redis://hunter2:0", "redis://hunter2:65536",
                          "redis://a?password=hunter2", "redis://hunter2@", "redis://a/-1"}) {
    EXPECT_THAT(message_of(ErrorCode::invalid_argument, [&] { RedisAddress::parse(url); }),
                testing::Not(HasSubstr("hunter2")));
  }
}

// RFC 4231's second case.
TEST(Hmac, IsSha256OfItsPartsTogether) {
  EXPECT_EQ(to_hex(hmac("Jefe", {"what do ya ", "want for nothing?"})),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

TEST(Duration, IsSecondsUnlessItHasAUnit) {
  using std::chrono::milliseconds;
  EXPECT_EQ(parse_duration("90"), milliseconds(90'000));
  EXPECT_EQ(parse_duration(" 0.5 s "), milliseconds(500));
  EXPECT_EQ(parse_duration("250ms"), milliseconds(250));
  EXPECT_EQ(parse_duration("7d"), std::chrono::days(7));
  for (const char* text : {"", "s", "0", "-1", "nan", "inf", "1e30", "5 weeks"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace opforge::internal
