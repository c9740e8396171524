#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/probe/cublaslt_search.hpp"
#include "builder/probe/host.hpp"
#include "builder/probe/python_packages.hpp"
#include "builder/report/half_probe.hpp"
#include "builder/runtime/session.hpp"
#include "builder/service/cache_admin.hpp"

namespace opforge::internal {

struct ReportOptions {
  /// GPUs to answer for in place of the visible ones.
  std::string arch;
  /// For the half-precision trials.
  Strings defines;
  /// Whether to leave out the ops, and so compile none.
  bool environment_only = false;
  /// Runs each op's self-check on each visible GPU, which starts CUDA in this process.
  bool verify = false;
};

/// How an op fares on one GPU.
struct OpOnTarget {
  std::string target;
  bool installed = false;
  bool compatible = false;
  /// The target of the code that the GPU would run.
  std::string runs_as;
  /// Why it is not compatible, or why it takes a fallback; with the remedy.
  std::string reason;
};

struct Verification {
  enum class Outcome : std::uint8_t { passed, failed, not_run };
  Outcome outcome = Outcome::not_run;
  std::string detail;
};

struct OpStatus {
  std::string name;
  /// A bundle holds every variant, for each GPU in question.
  bool installed = false;
  /// It compiled, or a bundle holds it, for each GPU in question.
  bool compatible = false;
  /// The cause and the remedy, if it is not compatible.
  std::string reason;
  /// Fallbacks and stale bundles.
  Strings notes;
  std::vector<OpOnTarget> targets;
  std::optional<Verification> verification;
};

struct TargetStatus {
  Target target;
  HalfSupport half;
};

/// Everything that `opforge report` says.
struct Report {
  std::vector<OpStatus> ops;
  std::vector<TargetStatus> targets;

  GpuList gpus;
  /// The NVRTC that serves the first target, and its headers.
  std::optional<NvrtcInstall> nvrtc;
  std::optional<CudaHeaders> headers;
  std::vector<NvrtcCandidate> nvrtcs;
  std::optional<CublasLt> cublaslt;
  std::optional<PythonPackage> torch;
  std::optional<PythonPackage> deepspeed;
  HostInfo host;
  Path install_path;
  Paths bundles;
  CacheSummary cache;
  std::optional<ClusterStatus> remote;
  /// What keeps CUDA extensions from being built here.
  Strings missing_for_extensions;
  /// What is missing or amiss in the environment, each with a remedy.
  Strings warnings;

  [[nodiscard]] bool verification_failed() const;
};

/// Throws only for a malformed option. Whatever is wrong with the machine goes into the report.
Report make_report(Session& session, const ReportOptions& options);

/// The keys are part of the public interface. docs/cli.md lists them.
std::string to_json(const Report& report);

}  // namespace opforge::internal
