#include "builder/report/report.hpp"

#include <algorithm>
#include <tuple>

#include "builder/extension/kit.hpp"
#include "builder/generate/options.hpp"
#include "builder/prebuild/target_selection.hpp"
#include "builder/probe/installation.hpp"
#include "builder/report/cluster_status.hpp"
#include "builder/report/op_status.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace opforge::internal {
namespace {

/// NCCL, which training jobs bring along, fails with less.
constexpr std::uint64_t least_shared_memory = std::uint64_t{512} << 20;

/// A GPU that the report answers for, and the target whose features it lists.
struct Subject {
  Gpu gpu;
  Target target;
};

std::vector<Subject> subjects_of(const ArchList& list, const GpuList& visible) {
  std::vector<Subject> subjects;
  const auto add = [&](const Gpu& gpu, const Target& target) {
    if (std::ranges::count(subjects, target, &Subject::target) == 0) {
      subjects.push_back({gpu, target});
    }
  };
  if (list.empty() || list.native) {
    for (const Gpu& gpu : visible.gpus) {
      add(gpu, runnable_targets(gpu.sm).front());
    }
  }
  for (const Target& target : list.targets) {
    // `9.0a+PTX` names one GPU, not two.
    const auto same_gpu = [&](const Subject& other) { return other.gpu.sm == target.sm; };
    if (!target.is_ptx() || std::ranges::none_of(subjects, same_gpu)) {
      add({.sm = target.sm}, {.sm = target.sm, .scope = target.scope});
    }
  }
  return subjects;
}

/// The best target that some NVRTC builds for the subject, and that NVRTC.
std::optional<std::pair<Target, NvrtcInstall>> compiler_for(Resolver& resolver,
                                                            const Subject& subject,
                                                            Compiler& compiler) {
  Targets targets = runnable_targets(subject.gpu.sm);
  targets.insert(targets.begin(), subject.target);
  for (const Target& target : targets) {
    if (const auto nvrtc = resolver.toolchains().choose(target, subject.gpu.driver, compiler)) {
      return std::pair(target, *nvrtc);
    }
  }
  return std::nullopt;
}

TargetStatus check_target(Resolver& resolver, const Subject& subject, const Strings& defines,
                          Compiler& compiler) {
  const auto choice = compiler_for(resolver, subject, compiler);
  if (!choice) {
    return {subject.target,
            {.problem = resolver.toolchains().explain({.sm = subject.gpu.sm}, subject.gpu.driver,
                                                      compiler)}};
  }
  return {subject.target,
          probe_half_support(resolver, choice->first, choice->second, defines, compiler)};
}

/// Does all the compiles, in parallel: each subject's trials, and each op for each subject.
void check_subjects(Session& session, const std::vector<Subject>& subjects,
                    const ReportOptions& options, Report& report) {
  const Catalog& catalog = session.catalog();
  const auto builtins = catalog.ops.first(options.environment_only ? 0 : catalog.ops.size());
  Strings names;
  std::vector<std::shared_ptr<const OpSource>> ops;
  for (const BuiltinOp& op : builtins) {
    if (const Strings parts = parts_of(op); !parts.empty() && parts.front() == op.name) {
      names.emplace_back(op.name);
      ops.push_back(catalog.open_builtin(op.name));
    }
  }
  Resolver& resolver = session.resolver();
  std::vector results(ops.size(), std::vector<OpOnTarget>(subjects.size()));
  report.targets.resize(subjects.size());
  const auto work = [&](std::size_t index, Compiler& compiler) {
    const std::size_t row = index / subjects.size();
    const std::size_t column = index % subjects.size();
    if (row == ops.size()) {
      report.targets[column] = check_target(resolver, subjects[column], options.defines, compiler);
    } else {
      results[row][column] = check_op(resolver, *ops[row], subjects[column].gpu, compiler);
    }
  };
  parallel_for<Compiler>((ops.size() + 1) * subjects.size(), report.host.usable_cpus, work);

  std::vector<Gpu> gpus;
  std::ranges::transform(subjects, std::back_inserter(gpus), &Subject::gpu);
  for (const BuiltinOp& op : builtins) {
    const std::string no_gpu =
        formatted("{} needs a GPU, and {} To ask about a GPU that is not here, pass --arch.",
                  op.name, report.gpus.problem);
    std::vector<OpStatus> parts;
    for (const auto& part : parts_of(op)) {
      const auto row = std::ranges::find(names, part) - names.begin();
      parts.push_back(sum_up(resolver, *ops[row], results[row], no_gpu));
    }
    report.ops.push_back(combine(op, parts, gpus));
    if (options.verify) {
      report.ops.back().verification = verify_op(session, op, report.gpus);
    }
  }
}

void find_compilers(Resolver& resolver, const std::vector<Subject>& subjects, Report& report) {
  Compiler compiler;
  report.nvrtcs = resolver.toolchains().all(compiler);
  if (const auto choice =
          subjects.empty() ? std::nullopt : compiler_for(resolver, subjects.front(), compiler)) {
    report.nvrtc = choice->second;
  }
  for (const NvrtcCandidate& candidate : report.nvrtcs) {
    if (!candidate.install) {
      report.warnings.push_back(candidate.problem + ". Install it again, or remove it.");
    } else if (!report.nvrtc) {
      report.nvrtc = candidate.install;
    }
  }
  if (report.nvrtcs.empty()) {
    report.warnings.push_back(resolver.toolchains().search_problem());
  }
  if (report.nvrtc) {
    report.headers = find_cuda_headers(report.nvrtc->file.path, report.nvrtc->abilities.version);
    if (!report.headers) {
      report.warnings.push_back(missing_headers_message(report.nvrtc->abilities.version));
    }
  }
}

void add_setup_warnings(const Resolver& resolver, Report& report) {
  Strings& warnings = report.warnings;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const auto path = environment_path(variable); path && !is_folder(*path)) {
      warnings.push_back(formatted("{} is {}, which does not exist. Correct it or unset it.",
                                   variable, quote(path->native())));
    }
  }
  warnings.insert(warnings.end(), resolver.bundle_problems().begin(),
                  resolver.bundle_problems().end());
  if (const auto& problem = resolver.settings().cache_size_problem) {
    warnings.push_back(*problem);
  }
  if (report.cache.problem) {
    warnings.push_back(*report.cache.problem + ".");
  }
  if (const auto& remote = report.remote; remote && !remote->problem.empty()) {
    warnings.push_back(
        remote->address.empty()
            ? remote->problem
            : formatted("the remote {} cannot be used: {}. Check the server and OPFORGE_REMOTE.",
                        remote->address, remote->problem));
  }
  if (report.host.shared_memory_bytes.value_or(least_shared_memory) < least_shared_memory) {
    warnings.emplace_back(
        "/dev/shm is smaller than 512 MiB, which can make NCCL fail. In Docker, pass "
        "--shm-size=1g.");
  }
}

}  // namespace

bool Report::verification_failed() const {
  return std::ranges::any_of(ops, [](const OpStatus& op) {
    return op.verification && op.verification->outcome == Verification::Outcome::failed;
  });
}

Report make_report(Session& session, const ReportOptions& options) {
  ArchList list = parse_arch_list(options.arch, "--arch");
  std::ignore = canonical_defines(options.defines);
  Resolver& resolver = session.resolver();
  expand_sets(list, resolver);
  Report report{.gpus = list_gpus(),
                .host = describe_host(),
                .install_path = installation_folder().parent_path()};
  if (report.gpus.gpus.empty()) {
    report.warnings.push_back(report.gpus.problem);
  }
  const auto subjects = subjects_of(list, report.gpus);
  find_compilers(resolver, subjects, report);
  check_subjects(session, subjects, options, report);
  report.cublaslt = find_cublaslt({.driver = report.gpus.driver});
  report.torch = find_torch();
  report.deepspeed = find_deepspeed();
  report.missing_for_extensions = missing_for_extensions(report.torch);
  for (const Bundle& bundle : resolver.bundles()) {
    report.bundles.push_back(bundle.folder());
    if (is_outdated(bundle, session.catalog())) {
      report.warnings.push_back(outdated_message(bundle));
    }
  }
  report.cache = summarize(resolver.cache(), Freshness::indexed);
  report.remote = cluster_status(resolver);
  add_setup_warnings(resolver, report);
  return report;
}

}  // namespace opforge::internal
