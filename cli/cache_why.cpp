#include "cli/cache_why.hpp"

#include "builder/report/why.hpp"
#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "ops/catalog.hpp"
#include "support/format.hpp"
#include "support/json.hpp"

namespace opforge::internal {
namespace {

std::string time_of(const Miss& miss) {
  return format_time(miss.time / 1'000'000'000);
}

Json json_of(const std::optional<MissExplanation>& why) {
  Json json = {{"miss", nullptr}, {"nearest", nullptr}, {"differences", Json::array()}};
  if (!why) {
    return json;
  }
  const auto& [miss, nearest] = *why;
  json["miss"] = {
      {"op", miss.op}, {"variant", miss.variant}, {"target", miss.target}, {"time", time_of(miss)}};
  if (!nearest) {
    return json;
  }
  json["nearest"] = {{"variant", nearest->labels.variant},
                     {"target", nearest->labels.target},
                     {"folder", nearest->folder.native()}};
  for (const auto& [kind, name, held, asked] : nearest->differences) {
    json["differences"].push_back({{"kind", kind},
                                   {"name", name},
                                   {"held", held.empty() ? Json() : Json(held)},
                                   {"asked", asked.empty() ? Json() : Json(asked)}});
  }
  return json;
}

std::string text_of(const Difference& difference) {
  const auto& [kind, name, held, asked] = difference;
  if (held.empty() || asked.empty()) {
    return formatted("{} is {}", kind == "option" ? held + asked : name,
                     held.empty() ? "new" : "gone");
  }
  if (kind == "file") {
    return name + " has changed";
  }
  return formatted("{}{}, where the entry has {}", kind == "compiler" ? name + " " : "", asked,
                   held);
}

}  // namespace

int show_why(const std::string& op, bool json) {
  const Session session(builtin_catalog(), Settings::from_environment());
  const auto why = explain_last_miss(session, op);
  if (json) {
    print_line(json_text(json_of(why)));
    return exit_done;
  }
  if (!why) {
    print_line(formatted("this cache knows of no miss of {}", op));
    return exit_done;
  }
  const auto& [miss, nearest] = *why;
  std::vector<Strings> rows = {
      {"last miss",
       formatted("{}{}, at {}", miss.op,
                 miss.variant.empty() ? "" : formatted(" {} for {}", miss.variant, miss.target),
                 time_of(miss))}};
  if (nearest) {
    rows.push_back({"nearest entry", formatted("{} for {}, in {}", nearest->labels.variant,
                                               nearest->labels.target, nearest->folder.native())});
    for (const Difference& difference : nearest->differences) {
      rows.push_back({difference.kind, text_of(difference)});
    }
  } else {
    rows.push_back({"nearest entry", "none: the op had not been built here, or has been pruned"});
  }
  print_table(rows);
  return exit_done;
}

}  // namespace opforge::internal
