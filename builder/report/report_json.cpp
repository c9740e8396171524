#include "builder/report/cluster_status.hpp"
#include "builder/report/report.hpp"
#include "support/json.hpp"

namespace opforge::internal {
namespace {

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

template <typename Items, typename Convert>
Json list_of(const Items& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) {
    list.push_back(convert(item));
  }
  return list;
}

Json json_of(const OpOnTarget& target) {
  return {{"name", target.target},
          {"installed", target.installed},
          {"compatible", target.compatible},
          {"runs_as", text_or_null(target.runs_as)},
          {"reason", target.reason}};
}

Json json_of(const OpStatus& op) {
  Json json = {
      {"name", op.name},
      {"installed", op.installed},
      {"compatible", op.compatible},
      {"reason", op.reason},
      {"notes", op.notes},
      {"targets", list_of(op.targets, [](const auto& target) { return json_of(target); })}};
  if (op.verification) {
    const auto outcome = op.verification->outcome;
    json["verified"] = outcome == Verification::Outcome::not_run
                           ? Json()
                           : Json(outcome == Verification::Outcome::passed);
    json["verify_detail"] = op.verification->detail;
  }
  return json;
}

Json json_of(const TargetStatus& status) {
  Json operations;
  for (const auto& [name, available] : status.half.operations) {
    operations[name] = available;
  }
  return {{"name", status.target.name()},
          {"features", feature_names(status.target.features())},
          {"half_precision", operations},
          {"half_precision_problem", text_or_null(status.half.problem)}};
}

Json json_of(const NvrtcCandidate& nvrtc) {
  const auto& install = nvrtc.install;
  return {{"path", nvrtc.file.path.native()},
          {"version", install ? Json(install->abilities.version.text()) : Json()},
          {"origin", nvrtc.file.origin},
          {"build_id", install ? Json(install->identity) : Json()},
          {"problem", text_or_null(nvrtc.problem)}};
}

Json devices_of(const GpuList& list) {
  Json devices = Json::array();
  for (const Gpu& gpu : list.gpus) {
    devices.push_back({{"index", devices.size()},
                       {"name", gpu.name},
                       {"compute_capability", capability_text(gpu.sm)},
                       {"memory_bytes", gpu.memory_bytes}});
  }
  return devices;
}

}  // namespace

std::string to_json(const Report& report) {
  const auto convert = [](const auto& item) { return json_of(item); };
  const auto path_text = [](const Path& path) { return path.native(); };
  Json json = {{"ops", list_of(report.ops, convert)},
               {"devices", devices_of(report.gpus)},
               {"targets", list_of(report.targets, convert)},
               {"driver", nullptr},
               {"nvrtc", nullptr},
               {"nvrtcs", list_of(report.nvrtcs, convert)},
               {"cuda_headers", nullptr},
               {"cublaslt", nullptr},
               {"torch", nullptr},
               {"deepspeed", nullptr},
               {"cpu",
                {{"name", report.host.cpu_name},
                 {"instruction_sets", report.host.instruction_sets},
                 {"usable_cpus", report.host.usable_cpus},
                 {"op_threads", report.host.cpu_op_threads}}},
               {"shared_memory_bytes", nullptr},
               {"cache",
                {{"folders", list_of(report.cache.folders, path_text)},
                 {"entries", report.cache.entries},
                 {"bytes", report.cache.bytes},
                 {"capacity", report.cache.capacity}}},
               {"remote", internal::json_of(report.remote)},
               {"extensions",
                {{"can_build", report.missing_for_extensions.empty()},
                 {"missing", report.missing_for_extensions}}},
               {"bundles", list_of(report.bundles, path_text)},
               {"opforge", {{"version", OPFORGE_VERSION}, {"path", report.install_path.native()}}},
               {"warnings", report.warnings}};
  if (report.gpus.driver) {
    json["driver"] = {{"cuda_version", report.gpus.driver->text()}};
  }
  if (report.nvrtc) {
    json["nvrtc"] = json_of(NvrtcCandidate{report.nvrtc->file, report.nvrtc, ""});
  }
  if (report.headers) {
    json["cuda_headers"] = {{"path", report.headers->folders.front().native()},
                            {"version", report.headers->version.text()}};
  }
  if (report.cublaslt) {
    json["cublaslt"] = {{"path", report.cublaslt->path.native()},
                        {"version", report.cublaslt->version}};
  }
  if (const auto& torch = report.torch) {
    json["torch"] = {{"path", torch->path.native()},
                     {"version", torch->version},
                     {"cuda_version", text_or_null(torch->cuda_version)}};
  }
  if (const auto& deepspeed = report.deepspeed) {
    json["deepspeed"] = {{"path", deepspeed->path.native()}, {"version", deepspeed->version}};
  }
  if (report.host.shared_memory_bytes) {
    json["shared_memory_bytes"] = *report.host.shared_memory_bytes;
  }
  return json_text(json);
}

}  // namespace opforge::internal
