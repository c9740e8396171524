#include "builder/report/op_status.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "builder/compile/outdated.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

bool bundles_hold_all(const Resolver& resolver, const OpSource& op, const Targets& targets,
                      const std::optional<CudaVersion>& driver) {
  return std::ranges::all_of(op.variants(), [&](const Variant& variant) {
    return resolver.bundled_among(targets, op, variant, {.driver = driver}).has_value();
  });
}

/// What one bundle has of an op.
struct Holdings {
  std::set<Target> targets;
  /// How many variants it has for its best target, as today's sources would ask for them.
  std::size_t variants = 0;
  /// It has entries of other sources under the op's name, and no target is whole.
  bool stale = false;
};

Holdings holdings_of(const Bundle& bundle, const OpSource& op) {
  Holdings holdings;
  std::map<Target, std::map<Digest, Labels>> named;
  for (const auto& [key, labels] : bundle.contents()) {
    if (const auto target =
            labels.name == op.name() ? Target::from_name(labels.target) : std::nullopt) {
      named[*target].emplace(key, labels);
    }
  }
  bool has_others = false;
  for (auto& [target, entries] : named) {
    std::size_t current = 0;
    for (const Variant& variant : op.variants()) {
      current += entries.erase(op.request(variant, target).key());
    }
    const bool others = std::ranges::any_of(entries, [&](const auto& entry) {
      return is_users(bundle, entry.first, entry.second) != op.is_builtin();
    });
    if (current > 0 || others) {
      holdings.targets.insert(target);
    }
    holdings.variants = std::max(holdings.variants, current);
    has_others = has_others || others;
  }
  holdings.stale = has_others && holdings.variants < op.variants().size();
  return holdings;
}

bool can_be_ordered(Resolver& resolver, const Target& target, const Gpu& gpu) {
  return resolver.cluster() != nullptr && resolver.cluster()->release_for(target, gpu.driver);
}

/// The first part that is not compatible gives the reason.
template <typename Whole, typename Part>
void add_part(Whole& whole, const Part& part) {
  if (whole.compatible && !part.compatible) {
    whole.reason = part.reason;
  }
  whole.installed = whole.installed && part.installed;
  whole.compatible = whole.compatible && part.compatible;
}

}  // namespace

bool bundles_hold_some(const Resolver& resolver, const OpSource& op) {
  return std::ranges::any_of(resolver.bundles(), [&](const Bundle& bundle) {
    return holdings_of(bundle, op).variants > 0;
  });
}

OpOnTarget check_op(Resolver& resolver, const OpSource& op, const Gpu& gpu, Compiler& compiler) {
  OpOnTarget status{
      .target = Target{.sm = gpu.sm}.name(),
      .installed = bundles_hold_all(resolver, op, runnable_targets(gpu.sm), gpu.driver)};
  try {
    const Resolved first = resolver.resolve(op, op.variants().front(), gpu, compiler);
    // One variant speaks for the rest only if they can be compiled as it was.
    if (!status.installed &&
        (first.origin == Resolved::Origin::bundle || !resolver.settings().jit ||
         (first.is_borrowed && !can_be_ordered(resolver, first.artifact.target, gpu)))) {
      for (const Variant& variant : op.variants()) {
        resolver.resolve(op, variant, gpu, compiler);
      }
    }
    status.compatible = true;
    status.runs_as = first.artifact.target.name();
    if (!first.fallback_reason.empty()) {
      status.reason = formatted("{} runs on {} as the fallback {}: {}", op.name(), status.target,
                                status.runs_as, first.fallback_reason);
    }
  } catch (const Error& error) {
    status.reason = error.what();
  }
  return status;
}

OpStatus sum_up(const Resolver& resolver, const OpSource& op, std::vector<OpOnTarget> targets,
                const std::string& no_gpu_reason) {
  OpStatus status{.name = op.name(), .targets = std::move(targets)};
  if (!status.targets.empty()) {
    status.installed = std::ranges::all_of(status.targets, &OpOnTarget::installed);
    status.compatible = std::ranges::all_of(status.targets, &OpOnTarget::compatible);
  }
  Strings reasons;
  for (const OpOnTarget& target : status.targets) {
    if (!target.reason.empty()) {
      (target.compatible ? status.notes : reasons).push_back(target.reason);
    }
  }
  status.reason = status.targets.empty() ? no_gpu_reason : join(reasons, "\n");
  for (const Bundle& bundle : resolver.bundles()) {
    const Holdings holdings = status.installed ? Holdings{} : holdings_of(bundle, op);
    const Targets held(holdings.targets.begin(), holdings.targets.end());
    if (holdings.stale) {
      status.notes.push_back(
          formatted("the bundle {0} is stale: its {1} is from other sources. Rebuild it with "
                    "`opforge build {1} --output`.",
                    bundle.folder().native(), op.name()));
    } else if (!held.empty() && holdings.variants < op.variants().size()) {
      status.notes.push_back(formatted(
          "the bundle {} has {} of the {} variants of {}, for {}.", bundle.folder().native(),
          holdings.variants, op.variants().size(), op.name(), join(target_names(held), " ")));
    } else if (status.targets.empty() && !held.empty()) {
      status.installed = bundles_hold_all(resolver, op, held, std::nullopt);
    } else if (!held.empty()) {
      status.notes.push_back(
          formatted("the bundle {} has {} for {}, which does not serve every GPU here.",
                    bundle.folder().native(), op.name(), join(target_names(held), " ")));
    }
  }
  return status;
}

OpStatus combine(const BuiltinOp& op, const std::vector<OpStatus>& parts,
                 const std::vector<Gpu>& gpus) {
  OpStatus status = parts.empty() ? OpStatus{.installed = true, .compatible = true} : parts.front();
  status.name = op.name;
  for (const OpStatus& part : parts | std::views::drop(1)) {
    add_part(status, part);
    status.notes.insert(status.notes.end(), part.notes.begin(), part.notes.end());
    for (std::size_t index = 0; index < status.targets.size(); ++index) {
      add_part(status.targets[index], part.targets[index]);
    }
  }
  for (std::size_t index = 0; op.needs_cublaslt && index < gpus.size(); ++index) {
    if (!find_cublaslt(gpus[index])) {
      const OpOnTarget lacking{.installed = true, .reason = cublaslt_problem(gpus[index])};
      add_part(status, lacking);
      add_part(status.targets[index], lacking);
    }
  }
  return status;
}

Verification verify_op(Session& session, const BuiltinOp& op, const GpuList& gpus) {
  const std::size_t runs = op.on_host ? 1 : gpus.gpus.size();
  if (runs == 0) {
    return {Verification::Outcome::not_run, "there is no GPU to run it on"};
  }
  Verification verification{.outcome = Verification::Outcome::passed};
  for (std::size_t device = 0; device < runs; ++device) {
    try {
      op.self_check(session, static_cast<int>(device));
    } catch (const Error& error) {
      const std::string detail =
          op.on_host ? error.what() : formatted("on device {}: {}", device, error.what());
      // What the machine lacks is a NO in the table. Code that is broken is a failure.
      if (error.code() == ErrorCode::wrong_result || error.code() == ErrorCode::driver ||
          error.code() == ErrorCode::compile_failed) {
        return {Verification::Outcome::failed, detail};
      }
      verification = {Verification::Outcome::not_run, detail};
    }
  }
  return verification;
}

}  // namespace opforge::internal
