#include "builder/probe/target.hpp"

#include <random>

#include "builder/probe/arch_list.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

std::string parsed(std::string_view list) {
  return join(target_names(parse_arch_list(list, "--arch").targets), " ");
}

std::string features_of(std::string_view name) {
  return join(feature_names(Target::from_name(name).value_or(Target{}).features()), " ");
}

TEST(ArchList, ReadsPyTorchsGrammar) {
  EXPECT_EQ(parsed("5.2 6.0 6.1 7.0 7.5 8.0 8.6+PTX"),
            "sm_52 sm_60 sm_61 sm_70 sm_75 sm_80 sm_86 compute_86");
  EXPECT_EQ(parsed("9.0a;10.0f;12.0+PTX"), "sm_90a sm_100f sm_120 compute_120");
  EXPECT_EQ(parsed("Ampere"), "sm_80 sm_86 compute_86");
  EXPECT_EQ(parsed("Maxwell+Tegra;Kepler+Tesla"), "sm_37 sm_53");
  EXPECT_EQ(parsed("Blackwell"), "sm_100 sm_103 sm_120 sm_121 compute_121");
  EXPECT_EQ(parsed("Rubin"), "sm_107 compute_107");
}

TEST(ArchList, PtxIsPortableEvenForAnArchSpecificTarget) {
  EXPECT_EQ(parsed("9.0a+PTX"), "sm_90a compute_90");
}

TEST(ArchList, ReadsOtherToolsSpellings) {
  EXPECT_EQ(parsed("sm_90 SM80 sm-75 86 90a compute_70"),
            "compute_70 sm_75 sm_80 sm_86 sm_90 sm_90a");
  EXPECT_EQ(parsed("80-real;90-virtual;100f-real"), "sm_80 compute_90 sm_100f");
}

TEST(ArchList, IgnoresSeparatorsCaseQuotingOrderAndRepeats) {
  for (const char* list :
       {"8.0;9.0+PTX", "9.0+ptx, 8.0", "\"8.0 9.0+PTX\"", "'8.0';'9.0+PTX';", "8.0\\;9.0+PTX",
        "['8.0', '9.0+PTX']", " 8.0\t\r\n9.0 + PTX ", "8.0 8.0 9.0 9.0+PTX sm_80",
        "\u201c8.0\u00a09.0+PTX\u201d", "8.0 HOPPER"}) {
    EXPECT_EQ(parsed(list), "sm_80 sm_90 compute_90") << list;
  }
}

TEST(ArchList, MayBeEmptyOrNative) {
  EXPECT_TRUE(parse_arch_list(" ;\"\" ", "--arch").empty());
  EXPECT_TRUE(parse_arch_list("8.0 Native", "--arch").native);
}

TEST(ArchList, AWholeNumberIsAMajorVersionUnlessItIsAnArchitecture) {
  EXPECT_EQ(parsed("8 9"), "sm_80 sm_90");
  EXPECT_EQ(parsed("10;12+PTX;9a"), "sm_90a sm_100 sm_120 compute_120");
  EXPECT_EQ(parsed("50 100 130"), "sm_50 sm_100 sm_130");
}

TEST(ArchList, ASetIsOfWhatTheCompilerBuilds) {
  const auto members = [](std::string_view word) {
    const ArchList list = parse_arch_list(word, "--arch");
    EXPECT_FALSE(list.empty());
    return join(target_names(members_of(*list.sets.begin(), {75, 80, 86, 87, 120, 121})), " ");
  };
  EXPECT_EQ(members("All"), "sm_75 sm_80 sm_86 sm_87 sm_120 sm_121 compute_120");
  EXPECT_EQ(members("all-major"), "sm_75 sm_80 sm_120 compute_120");
  EXPECT_EQ(members("Common"), "sm_75 sm_80 sm_86 sm_120 compute_120");
}

TEST(ArchList, AcceptsGpusStillToCome) {
  EXPECT_EQ(parsed("13.0"), "sm_130");
}

TEST(ArchList, RefusesNonsenseByNamingTheToken) {
  for (const std::string token :
       {"Amper", "4", "1.2", "sm_9", "20", "9.9", "8.0a", "9.0f", "9.0b", "8.60", "1.20", "9.0.0",
        "-8.0", "99.0", "sm_", "9.0+PT", "gfx90a", "99999999999999999999"}) {
    const auto message = message_of(ErrorCode::invalid_argument,
                                    [&] { parse_arch_list("8.0;" + token, "MY_LIST"); });
    EXPECT_THAT(message, HasSubstr("'" + token + "' in MY_LIST"));
  }
  EXPECT_THAT(message_of(ErrorCode::invalid_argument, [] { parsed(std::string(5000, ' ')); }),
              HasSubstr("limit"));
}

TEST(ArchList, RandomTextIsRefusedOrReadsBackTheSame) {
  const Strings pieces = {"8", "9",   "10", ".", "0",   "6",     "a",  "f",
                          "+", "PTX", " ",  ";", "sm_", "-real", "8.6"};
  std::mt19937 generator(7);
  int accepted = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string list;
    for (auto length = generator() % 6; length > 0; --length) {
      list += pieces[generator() % pieces.size()];
    }
    try {
      const std::string names = parsed(list);
      accepted += names.empty() ? 0 : 1;
      EXPECT_EQ(parsed(names), names) << list;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::invalid_argument) << list;
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST(Target, HasTheFeaturesOfItsArchitecture) {
  EXPECT_EQ(features_of("sm_52"), "");
  EXPECT_EQ(features_of("sm_61"), "fp16");
  EXPECT_EQ(features_of("sm_75"), "fp16 mma");
  EXPECT_EQ(features_of("compute_86"), "fp16 bf16 mma cp_async");
  EXPECT_EQ(features_of("sm_90"), "fp16 bf16 mma cp_async tma");
  EXPECT_EQ(features_of("sm_90a"), "fp16 bf16 mma cp_async wgmma tma");
  EXPECT_EQ(features_of("sm_100a"), "fp16 bf16 mma cp_async tma");
}

TEST(Target, AGpuRunsItsOwnCubinsFirstAndThenPtx) {
  const auto runnable = [](int sm) { return join(target_names(runnable_targets(sm)), " "); };
  EXPECT_THAT(runnable(86), testing::StartsWith("sm_86 sm_80 compute_86 compute_80 compute_75 "));
  EXPECT_THAT(runnable(90), testing::StartsWith("sm_90a sm_90 compute_90a compute_90 compute_89 "));
  EXPECT_THAT(runnable(121),
              testing::StartsWith("sm_121a sm_121 sm_121f sm_120f sm_120 compute_121a "));
  EXPECT_THAT(runnable(120), testing::Not(HasSubstr("90a")));
  EXPECT_THAT(runnable(120), testing::Not(HasSubstr("100f")));
  EXPECT_THAT(runnable(89), testing::Not(HasSubstr("sm_87")));
  EXPECT_THAT(runnable(140), HasSubstr("compute_121 "));
}

}  // namespace
}  // namespace opforge::internal
