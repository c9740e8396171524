#include "builder/generate/catalog.hpp"

#include "builder/prebuild/op_selection.hpp"
#include "builder/report/why.hpp"
#include "builder/service/record.hpp"
#include "ops/catalog.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

constexpr const char* manifest = "name = 'later'\n[kernels.k]\nsource = 'k.cu'\n";
constexpr auto files = std::to_array<EmbeddedFile>({
    {"ops/later/op.toml", manifest},
    {"ops/later/k.cu", "built in"},
    {"ops/first/op.toml", "name = 'first'\n[kernels.k]\nsource = 'k.cu'\n"},
    {"ops/first/k.cu", "built in"},
});
constexpr std::array ops = {
    BuiltinOp{.name = "first", .build_variable = "OPFORGE_TEST_BUILD", .reserves_name = true},
    BuiltinOp{.name = "later", .build_variable = "OPFORGE_TEST_BUILD"}};
constexpr Catalog catalog{.ops = ops, .files = files};

/// Works in a folder where a user has ops with the names of both built-in ones.
class OpNames : public testing::Test {
 protected:
  void SetUp() override {
    for (const Path folder : {"first", "later"}) {
      scratch.write(folder / "op.toml", manifest);
      scratch.write(folder / "k.cu", "the user's");
    }
    std::filesystem::current_path(scratch.path());
    settings.cache.folder = scratch.path() / "cache";
  }
  void TearDown() override { std::filesystem::current_path(before); }

  const Path before = std::filesystem::current_path();
  const Scratch scratch;
  Settings settings;
};

bool is_builtin(const std::string& name_or_path) {
  return catalog.open(name_or_path, {})->is_builtin();
}

TEST(Catalog, OnlyTheOpsOfTheFirstReleaseReserveTheirNames) {
  Strings reserved;
  for (const BuiltinOp& op : builtin_catalog().ops) {
    if (op.reserves_name) {
      reserved.emplace_back(op.name);
    }
  }
  EXPECT_THAT(reserved,
              testing::UnorderedElementsAre("async_io", "cpu_adagrad", "cpu_adam", "fused_adam",
                                            "fused_lamb", "quantizer", "sparse_attn",
                                            "stochastic_transformer", "transformer", "utils"))
      << "these set `reserves_name`, and no other op may";
}

TEST_F(OpNames, ALaterOpLosesToAPathAndAReservedOneDoesNot) {
  EXPECT_TRUE(is_builtin("first"));
  EXPECT_FALSE(is_builtin("./first"));
  EXPECT_FALSE(is_builtin("later"));
  EXPECT_FALSE(catalog.open_parts("later", {}).at(0)->is_builtin());
  EXPECT_TRUE(is_builtin("builtin:later"));
  EXPECT_TRUE(catalog.open_builtin("later")->is_builtin());
  std::filesystem::remove("later/op.toml");
  EXPECT_THAT(message_of(ErrorCode::invalid_op, [] { is_builtin("later"); }),
              HasSubstr("For the built-in op, write builtin:later."));
  std::filesystem::remove_all("later");
  EXPECT_TRUE(is_builtin("later"));
  EXPECT_THAT(message_of(ErrorCode::invalid_argument, [] { is_builtin("builtin:none"); }),
              HasSubstr("neither a built-in op (first, later) nor a path"));
}

TEST_F(OpNames, APrebuildOfAllTakesTheBuiltInOpBesideTheUsers) {
  Resolver resolver(settings);
  Strings chosen;
  for (const OpToBuild& op : select_ops(resolver, catalog, {.all = true, .ops = {"later"}})) {
    chosen.push_back(formatted("{} {}", name_of(op.source->kind()), op.source->name()));
  }
  EXPECT_THAT(chosen, ElementsAre("folder later", "builtin first", "builtin later"));
}

TEST_F(OpNames, ARecordKeepsThemApart) {
  for (const char* name : {"later", "builtin:later"}) {
    const auto op = catalog.open(name, {});
    add_to_record("record", *op, &op->variant("k"));
  }
  Strings texts;
  for (const RecordedOp& op : read_record("record", catalog)) {
    EXPECT_EQ(op.variants.size(), 1);
    texts.push_back(op.source->sources().files.at("op/k.cu"));
  }
  EXPECT_THAT(texts, testing::UnorderedElementsAre("built in", "the user's"));
}

TEST_F(OpNames, EachHasItsOwnLastMiss) {
  const Session session(catalog, settings);
  const auto miss = [&](const char* name, int sm) {
    const auto op = catalog.open(name, {});
    note_miss(session.resolver().cache(), op->request(op->variant("k"), {.sm = sm}), nullptr);
  };
  const auto missed_target = [&](const char* name) {
    return explain_last_miss(session, name).value_or(MissExplanation{}).miss.target;
  };
  miss("later", 80);
  EXPECT_EQ(missed_target("builtin:later"), "");
  miss("builtin:later", 90);
  EXPECT_EQ(missed_target("later"), "sm_80");
  EXPECT_EQ(missed_target("builtin:later"), "sm_90");
}

}  // namespace
}  // namespace opforge::internal
