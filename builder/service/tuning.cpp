#include "builder/service/tuning.hpp"

#include <algorithm>
#include <array>

#include "builder/compile/inspector.hpp"
#include "builder/compile/outdated.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {
namespace {

constexpr const char* format = "1";
constexpr std::array<std::string_view, 3> outcome_names = {"timed", "wrong", "skipped"};

Strings fields_of(std::string_view bytes) {
  Strings fields = unpack_fields(bytes).value_or(Strings{});
  if (fields.size() < 3 || fields[0] != format || !parse_integer(fields[1])) {
    fail(ErrorCode::io, "a tuning's result is not of format {}, which this opforge reads", format);
  }
  return fields;
}

template <typename Value>
Json object_of(const std::vector<std::pair<std::string, Value>>& pairs) {
  Json object = Json::object();
  for (const auto& [name, value] : pairs) {
    object[name] = value;
  }
  return object;
}

template <typename Value>
std::vector<std::pair<std::string, Value>> pairs_in(const Json& object) {
  std::vector<std::pair<std::string, Value>> pairs;
  for (const auto& item : object.items()) {
    pairs.emplace_back(item.key(), item.value().get<Value>());
  }
  return pairs;
}

TriedCandidate candidate_in(const Json& json) {
  const auto* outcome = std::ranges::find(outcome_names, json.at("outcome").get<std::string>());
  const Json& time = json.at("microseconds");
  return {.number = json.at("number"),
          .choice = pairs_in<std::string>(json.at("choice")),
          .outcome = outcome == outcome_names.end()
                         ? TriedCandidate::Outcome::skipped
                         : static_cast<TriedCandidate::Outcome>(outcome - outcome_names.begin()),
          .reason = json.at("reason"),
          .microseconds = time.is_null() ? 0 : time.get<double>(),
          .samples = json.at("samples"),
          .registers = json.at("registers"),
          .spill_bytes = json.at("spill_bytes")};
}

}  // namespace

Json Tuning::json() const {
  Json list = Json::array();
  for (const TriedCandidate& each : candidates) {
    list.push_back({{"number", each.number},
                    {"choice", object_of(each.choice)},
                    {"outcome", outcome_names[static_cast<std::size_t>(each.outcome)]},
                    {"reason", each.reason},
                    {"microseconds", each.samples > 0 ? Json(each.microseconds) : Json()},
                    {"samples", each.samples},
                    {"registers", each.registers},
                    {"spill_bytes", each.spill_bytes}});
  }
  return {{"op", op},     {"kernel", kernel},   {"gpu", gpu},         {"key", object_of(key)},
          {"time", time}, {"seconds", seconds}, {"untried", untried}, {"candidates", list}};
}

std::string Tuning::encode() const {
  return pack_fields({format, std::to_string(candidates.at(0).number),
                      json().dump(-1, ' ', false, Json::error_handler_t::replace)});
}

Tuning Tuning::decode(std::string_view bytes) {
  try {
    const Json json = Json::parse(fields_of(bytes)[2]);
    Tuning tuning{.op = json.at("op"),
                  .kernel = json.at("kernel"),
                  .gpu = json.at("gpu"),
                  .key = pairs_in<std::int64_t>(json.at("key")),
                  .time = json.at("time"),
                  .seconds = json.at("seconds"),
                  .untried = json.at("untried")};
    std::ranges::transform(json.at("candidates"), std::back_inserter(tuning.candidates),
                           candidate_in);
    return tuning;
  } catch (const Json::exception& error) {
    fail(ErrorCode::io, "a tuning's result is malformed: {}", error.what());
  }
}

std::size_t Tuning::winner_in(std::string_view bytes) {
  return parse_integer(fields_of(bytes)[1]).value_or(0);
}

Blob tuning_blob(const std::string& bytes) {
  const Tuning tuning = Tuning::decode(bytes);
  Blob blob{{.kind = tuning_kind, .name = tuning.op, .variant = tuning.kernel.substr(0, 255)},
            bytes};
  label_preparation(blob.labels, preparation_version);
  return blob;
}

}  // namespace opforge::internal
