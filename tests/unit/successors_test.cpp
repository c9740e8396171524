#include "builder/service/successors.hpp"

#include <sstream>

#include "builder/service/record.hpp"
#include "ops/catalog.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

using testing::UnorderedElementsAre;

constexpr std::array ops = {BuiltinOp{.name = "old"}, BuiltinOp{.name = "new"}};

constexpr const char* earlier_manifest = R"(name = "old"
axes.type = ["f16", "f32"]
kernels.kept = { source = "k.cu" }
kernels.dropped = { source = "k.cu" }
kernels.step = { source = "k.cu", entry = "step<{type}>" }
kernels.scan = { source = "k.cu", entry = "scan<{type}>" }
)";

/// Since then `dropped` has gone, `step` has become `update` and needs `finish` too, and `scan` has
/// moved and gained an axis.
constexpr const char* todays_manifest = R"(name = "old"
axes.type = ["f16", "f32"]
kernels.kept = { source = "k.cu" }
kernels.update = { source = "k.cu", entry = "update<{type}>" }
kernels.finish = { source = "k.cu" }
)";
constexpr const char* other_manifest = R"(name = "new"
kernels.scan = { source = "k.cu", axes.width = [1, 2], axes.type = ["f16", "f32"] }
)";
constexpr const char* todays_rules = R"("dropped" = []
"step<{type}>" = ["update<{type}>"]
"update<{type}>" = ["finish"]
"scan<{type}>" = ["new/scan<{width}, {type}>", "finish"]
)";

auto files_with(const char* manifest, const char* rules) {
  return std::to_array<EmbeddedFile>({{"ops/old/op.toml", manifest},
                                      {"ops/old/moved.toml", rules},
                                      {"ops/old/k.cu", ""},
                                      {"ops/new/op.toml", other_manifest},
                                      {"ops/new/k.cu", ""}});
}

/// What a release with `rules` builds from a record of these variants.
Strings replayed(const Strings& variants, const char* rules = todays_rules) {
  const Scratch scratch;
  const auto earlier = files_with(earlier_manifest, "");
  const auto op = Catalog{ops, earlier}.open_builtin("old");
  for (const auto& name : variants) {
    add_to_record(scratch.path(), *op, &op->variant(name));
  }
  const auto today = files_with(todays_manifest, rules);
  Strings names;
  for (const RecordedOp& recorded : read_record(scratch.path(), {ops, today})) {
    for (const Variant& variant : recorded.variants) {
      names.push_back(formatted("{} {}", recorded.source->name(), variant.name));
    }
  }
  return names;
}

TEST(Successors, ARecordFollowsKernelsThatWereRenamedSplitMovedOrDropped) {
  EXPECT_THAT(replayed({"kept", "dropped"}), ElementsAre("old kept"));
  EXPECT_THAT(replayed({"dropped"}), IsEmpty());
  EXPECT_THAT(replayed({"step<f32>"}), ElementsAre("old update<f32>", "old finish"));
  EXPECT_THAT(replayed({"scan<f16>", "step<f16>"}),
              UnorderedElementsAre("new scan<1, f16>", "new scan<2, f16>", "old update<f16>",
                                   "old finish"));
  EXPECT_THAT(replayed({"kept"}, "kept = ['finish']\nfinish = ['kept']"),
              ElementsAre("old kept", "old finish"));
}

TEST(Successors, WhatCannotBeFollowedIsRefusedWithItsCause) {
  const auto refusal = [](const char* rules) {
    return message_of(ErrorCode::io, [&] { replayed({"step<f16>"}, rules); });
  };
  EXPECT_THAT(refusal("'step<f32>' = []"),
              HasSubstr("'step<f16>' of the built-in op 'old', which this opforge does not know"));
  EXPECT_THAT(
      refusal("\n'step<{type}>' = ['gone/step<{type}>']"),
      HasSubstr("ops/old/moved.toml:2: for step<f16>, 'gone/step<{type}>' names no variant"));
  EXPECT_THAT(refusal("step = 'finish'"), HasSubstr("moved.toml:1: 'step' needs a list"));
  EXPECT_THAT(refusal("step = [1]"), HasSubstr("moved.toml:1: 'step' needs a list"));
  EXPECT_THAT(refusal("step<f16> = []"), HasSubstr("moved.toml:1: "));
  EXPECT_FALSE(Successors(builtin_catalog()).of("of_a_later_release", "step"));
}

TEST(Successors, EveryReleasedVariantStillResolves) {
  const Path root = environment_path("OPFORGE_TEST_ROOT").value_or(".");
  std::stringstream names;
  for (const char* list : {"format-1/builtin-variants.txt", "later-variants.txt"}) {
    names << std::ifstream(root / "tests/data" / list).rdbuf();
  }
  Successors successors(builtin_catalog());
  int count = 0;
  for (std::string op, variant; names >> op >> std::ws && std::getline(names, variant); ++count) {
    EXPECT_TRUE(successors.of(op, variant))
        << "records may hold " << variant << ". Say what replaces it in ops/" << op
        << "/moved.toml";
  }
  EXPECT_EQ(count, 150 + 128) << "run this from the repository's root, or set OPFORGE_TEST_ROOT";
}

}  // namespace
}  // namespace opforge::internal
