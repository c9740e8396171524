#include "builder/compile/artifact.hpp"

#include <nlohmann/json.hpp>

#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {

void to_json(nlohmann::json& json, const Ingredients& ingredients) {
  json = {{"files", ingredients.files},
          {"options", ingredients.options},
          {"entry", ingredients.entry},
          {"toolchain", ingredients.toolchain}};
}

void from_json(const nlohmann::json& json, Ingredients& ingredients) {
  ingredients = {json.at("files"), json.at("options"), json.at("entry"), json.at("toolchain")};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Resources, registers, stack_bytes, spill_bytes, shared_bytes,
                                   max_threads)

std::string encode_artifact(const Artifact& artifact) {
  nlohmann::json facts = {
      {"target", artifact.target.name()},
      {"symbol", artifact.symbol},
      {"parameter_sizes", artifact.parameter_sizes},
      {"max_threads", artifact.max_threads},
      {"registers", artifact.registers},
      {"stack_bytes", artifact.stack_bytes},
      {"spill_bytes", artifact.spill_bytes},
      {"resources", artifact.resources},
      {"request_key", artifact.request_key},
      {"nvrtc_version", artifact.nvrtc_version.number()},
      {"nvrtc_identity", artifact.nvrtc_identity},
      {"ingredients", artifact.ingredients},
  };
  if (artifact.preparation != Artifact{}.preparation) {
    facts["preparation"] = artifact.preparation;
  }
  if (!artifact.parameters.empty()) {
    facts["parameters"] = encode_slots(artifact.parameters);
  }
  if (artifact.writes_by_handle) {
    facts["writes_by_handle"] = true;
  }
  for (const auto& [slot, symbol, is_mutable] : artifact.variables) {
    facts["variables"].push_back(
        {{"slot", encode_slots({slot})}, {"symbol", symbol}, {"mutable", is_mutable}});
  }
  for (const auto& [file, line, operation] : artifact.emulated) {
    facts["emulated"].push_back({{"file", file}, {"line", line}, {"operation", operation}});
  }
  return pack_fields({artifact_format,
                      facts.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
                      artifact.image});
}

Artifact decode_artifact(std::string_view bytes) {
  Strings fields = unpack_fields(bytes).value_or(Strings{});
  if (fields.size() != 3 || fields[0] != artifact_format) {
    fail(ErrorCode::io, "the artifact is not of format {}, which this opforge reads",
         artifact_format);
  }
  try {
    const auto facts = nlohmann::json::parse(fields[1]);
    const auto target = Target::from_name(facts.at("target").get<std::string>());
    if (!target) {
      fail(ErrorCode::io, "the artifact is for an unknown target");
    }
    Artifact artifact{.target = *target,
                      .image = std::move(fields[2]),
                      .symbol = facts.at("symbol"),
                      .parameter_sizes = facts.at("parameter_sizes"),
                      .max_threads = facts.at("max_threads"),
                      .registers = facts.at("registers"),
                      .stack_bytes = facts.at("stack_bytes"),
                      .spill_bytes = facts.at("spill_bytes"),
                      .request_key = facts.at("request_key"),
                      .nvrtc_version = CudaVersion::from_number(facts.at("nvrtc_version")),
                      .nvrtc_identity = facts.at("nvrtc_identity")};
    artifact.resources = facts.value("resources", artifact.resources);
    artifact.ingredients = facts.value("ingredients", Ingredients{});
    artifact.preparation = facts.value("preparation", artifact.preparation);
    artifact.writes_by_handle = facts.value("writes_by_handle", false);
    const auto none = nlohmann::json::array();
    artifact.parameters = decode_slots(facts.value("parameters", none));
    for (const auto& each : facts.value("variables", none)) {
      artifact.variables.push_back(
          {decode_slots(each.at("slot")).at(0), each.at("symbol"), each.at("mutable")});
    }
    for (const auto& each : facts.value("emulated", none)) {
      artifact.emulated.push_back({each.at("file"), each.at("line"), each.at("operation")});
    }
    return artifact;
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::io, "the artifact is malformed: {}", error.what());
  }
}

bool driver_loads(const std::optional<CudaVersion>& driver, CudaVersion nvrtc,
                  const Target& target) {
  return !driver || (target.is_ptx() ? nvrtc <= *driver : nvrtc.major <= driver->major);
}

}  // namespace opforge::internal
