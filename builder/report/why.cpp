#include "builder/report/why.hpp"

#include <algorithm>
#include <ranges>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

using Pairs = std::map<std::string, std::string>;

void compare(const char* kind, const Pairs& held, const Pairs& asked,
             std::vector<Difference>& differences) {
  std::map<std::string, Difference> all;
  for (const auto& [name, value] : held) {
    all[name] = {kind, name, value, ""};
  }
  for (const auto& [name, value] : asked) {
    all[name] = {kind, name, all[name].held, value};
  }
  std::ranges::copy_if(all | std::views::values, std::back_inserter(differences),
                       [](const Difference& each) { return each.held != each.asked; });
}

Pairs by_name(const Strings& options) {
  Pairs pairs;
  for (const auto& option : options) {
    std::string& all = pairs[option.substr(0, option.find('='))];
    all += (all.empty() ? "" : " ") + option;
  }
  return pairs;
}

std::vector<Difference> differences_of(const Labels& labels, const Ingredients& held,
                                       const Miss& miss, bool in_bundle) {
  const Ingredients& asked = miss.ingredients;
  std::vector<Difference> differences;
  if (!miss.variant.empty()) {
    compare("variant", {{"variant", labels.variant}}, {{"variant", miss.variant}}, differences);
    compare("target", {{"target", labels.target}}, {{"target", miss.target}}, differences);
  }
  if (labels.variant == miss.variant) {
    compare("variant", {{"entry", held.entry}}, {{"entry", asked.entry}}, differences);
  }
  const auto with_paths = [&](const Pairs& files) {
    Pairs by_path;
    for (const auto& [name, hash] : files) {
      by_path.emplace(miss.paths.contains(name) ? miss.paths.at(name) : name, hash);
    }
    return by_path;
  };
  compare("file", with_paths(held.files), with_paths(asked.files), differences);
  compare("option", by_name(held.options), by_name(asked.options), differences);
  if (by_name(held.options) == by_name(asked.options)) {
    compare("option", {{"their order", join(held.options, " ")}},
            {{"their order", join(asked.options, " ")}}, differences);
  }
  if (!in_bundle && !asked.toolchain.empty()) {
    compare("compiler", held.toolchain, asked.toolchain, differences);
  }
  if (differences.empty() && (in_bundle || asked.toolchain.empty())) {
    compare("compiler",
            {{"NVRTC", held.toolchain.contains("NVRTC") ? held.toolchain.at("NVRTC") : ""}},
            {{"NVRTC", in_bundle ? "of a release that the driver loads" : "none"}}, differences);
  }
  return differences;
}

/// One edit often changes many files, so each kind counts once. Other variants and targets are
/// built by the dozen, and say the least.
int distance_of(const std::vector<Difference>& differences) {
  const std::map<std::string, int> weights = {
      {"variant", 16}, {"target", 3}, {"file", 2}, {"option", 2}, {"compiler", 2}};
  int distance = 0;
  for (const auto& [kind, weight] : weights) {
    distance += std::ranges::count(differences, kind, &Difference::kind) > 0 ? weight : 0;
  }
  return distance;
}

/// A file's time may lag the clock by so many nanoseconds.
constexpr std::int64_t coarsest_tick = 4'000'000;

class NearestSearch {
 public:
  explicit NearestSearch(const Miss& miss) : miss_(miss) {}

  /// Among equals, the one used last is taken.
  void look_in(const BlobFolder& blobs, const Path& folder, bool is_bundle) {
    for (const BlobFile& file : blobs.files()) {
      const auto labels = blobs.labels(file.key);
      const auto ingredients = labels && labels->kind == artifact_kind && labels->name == miss_.op
                                   ? ingredients_in(blobs, file.key)
                                   : std::nullopt;
      if (!ingredients) {
        continue;
      }
      auto differences = differences_of(*labels, *ingredients, miss_, is_bundle);
      const std::pair rank(distance_of(differences), -file.last_used);
      // What the run itself made of the same sources explains nothing, nor does what came later.
      const auto birth = birth_time_of(blobs.path_of(file.key)).value_or(file.last_used);
      const bool is_sibling = ingredients->options == miss_.ingredients.options &&
                              std::ranges::none_of(differences, [](const Difference& each) {
                                return each.kind == "file";
                              });
      const bool is_older = birth < (is_sibling ? miss_.first_time - coarsest_tick : miss_.time);
      if (is_older && !differences.empty() && (!nearest || rank < rank_)) {
        nearest = {*labels, folder, std::move(differences)};
        rank_ = rank;
      }
    }
  }

  std::optional<NearestEntry> nearest;

 private:
  [[nodiscard]] std::optional<Ingredients> ingredients_in(const BlobFolder& blobs,
                                                          const Digest& key) const {
    try {
      Artifact found = decode_artifact(blobs.read(key).value_or(Blob{}).payload);
      return found.ingredients.files.empty() || is_users(found) == miss_.builtin
                 ? std::nullopt
                 : std::optional(std::move(found.ingredients));
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  const Miss& miss_;
  std::pair<int, std::int64_t> rank_;
};

std::optional<Miss> latest_of(const Cache& cache, const BuiltinOp& op) {
  std::optional<Miss> latest;
  for (const auto& part : parts_of(op)) {
    if (auto miss = last_miss(cache, part, /*builtin=*/true);
        miss && (!latest || miss->time > latest->time)) {
      latest = std::move(miss);
    }
  }
  return latest;
}

/// Here a user's op may go by its name too, which only a reserved name outranks.
std::optional<Miss> miss_meant_by(const std::string& op, const Catalog& catalog,
                                  const Cache& cache) {
  const BuiltinOp* builtin = catalog.meant_by(op);
  auto users = last_miss(cache, op, /*builtin=*/false);
  if (builtin != nullptr && (builtin->reserves_name || !users)) {
    return latest_of(cache, *builtin);
  }
  if (users) {
    return users;
  }
  if (!status_of(op)) {
    fail(ErrorCode::invalid_argument,
         "{} is not a built-in op, a path that exists, or the name of an op that has missed",
         quote(op));
  }
  return last_miss(cache, catalog.open(op, {})->name(), /*builtin=*/false);
}

}  // namespace

std::optional<MissExplanation> explain_last_miss(const Session& session, const std::string& op) {
  Resolver& resolver = session.resolver();
  const auto miss = miss_meant_by(op, session.catalog(), resolver.cache());
  if (!miss) {
    return std::nullopt;
  }
  NearestSearch search(*miss);
  for (const Store* store : resolver.cache().stores()) {
    search.look_in(store->blobs(), store->folder(), false);
  }
  for (const Bundle& bundle : resolver.bundles()) {
    search.look_in(BlobFolder(bundle.folder()), bundle.folder(), true);
  }
  return MissExplanation{*miss, std::move(search.nearest)};
}

}  // namespace opforge::internal
