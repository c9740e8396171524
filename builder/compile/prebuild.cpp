#include "builder/compile/prebuild.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "builder/compile/outlines.hpp"
#include "builder/generate/kernel_name.hpp"
#include "builder/probe/arch_list.hpp"
#include "builder/probe/driver.hpp"
#include "builder/probe/host.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/parallel.hpp"

namespace opforge::internal {
namespace {

struct OpToBuild {
  std::shared_ptr<const OpSource> source;
  std::vector<Variant> variants;
  /// Of a file.
  std::optional<Outline> outline;
};
using Ops = std::vector<OpToBuild>;

/// Gives each op those of the named kernels that it has.
void choose_kernels(Ops& ops, const Strings& kernels) {
  for (OpToBuild& op : ops) {
    if (!op.source->is_builtin()) {
      op.variants.clear();
    }
  }
  for (const auto& kernel : kernels) {
    Strings refusals;
    std::size_t asked = 0;
    for (OpToBuild& op : ops) {
      try {
        if (!op.source->is_builtin()) {
          ++asked;
          op.variants.push_back(choose_variant(*op.source, op.outline, kernel));
        }
      } catch (const Error& error) {
        refusals.emplace_back(error.what());
      }
    }
    if (refusals.size() == asked) {
      throw Error(ErrorCode::invalid_argument, join(refusals, "\n"));
    }
  }
}

OpToBuild open_op(Resolver& resolver, std::shared_ptr<const OpSource> source, bool all_kernels) {
  OpToBuild op{.source = std::move(source)};
  op.variants = op.source->variants();
  if (!op.source->has_manifest()) {
    op.outline = outline_of(resolver, *op.source, OutlineDepth::instances);
    op.variants = variants_in(*op.source, *op.outline);
    if (const Strings idle = idle_templates(*op.outline); all_kernels && !idle.empty()) {
      op.variants.push_back(templates_variant());
      warn_once(op.source->identity().hex(),
                formatted("{} has no instance of {}, so that is only parsed. To build one, name it "
                          "with --kernel.",
                          op.source->name(), join(idle, ", ")));
    }
  }
  return op;
}

/// The ops that have something to compile.
Ops open_ops(Resolver& resolver, const Catalog& catalog, const PrebuildOptions& options) {
  Strings names = options.ops;
  for (const BuiltinOp& op : catalog.ops) {
    if (options.all && environment_flag(op.build_variable, true)) {
      names.emplace_back(op.name);
    }
  }
  if (names.empty()) {
    fail(ErrorCode::invalid_argument, "there is nothing to build: {}",
         options.all ? "DS_BUILD_<OP>=0 switches off every op"
                     : "name an op or a path, or pass --all");
  }
  const auto is_builtin = [&](const std::string& name) { return catalog.contains(name); };
  if (std::ranges::all_of(names, is_builtin) &&
      !(options.source.empty() && options.kernels.empty())) {
    fail(ErrorCode::invalid_argument,
         "-I, -D, --option and --kernel apply to ops given by path, and none is given");
  }
  Ops ops;
  std::set<std::string> opened;
  for (const auto& name : names) {
    for (const auto& part : catalog.parts_of(name)) {
      if (opened.insert(part).second) {
        ops.push_back(
            open_op(resolver, catalog.open(part, options.source), options.kernels.empty()));
      }
    }
  }
  if (!options.kernels.empty()) {
    choose_kernels(ops, options.kernels);
  }
  return ops;
}

std::size_t thread_count(int jobs) {
  const auto text = environment_text("MAX_JOBS");
  if (jobs > 0 || !text) {
    return jobs > 0 ? jobs : usable_cpu_count();
  }
  const auto count = parse_integer(trim(*text)).value_or(0);
  if (count < 1) {
    fail(ErrorCode::invalid_argument, "MAX_JOBS={} is not a positive number", quote(*text));
  }
  return count;
}

class Prebuild {
 public:
  Prebuild(Resolver& resolver, const PrebuildOptions& options)
      : resolver_(resolver), options_(options) {}

  void plan(const OpToBuild& wanted, const Target& listed, Compiler& compiler) {
    const OpSource& op = *wanted.source;
    if (wanted.outline) {
      blobs_.insert(bundled_outline(op, *wanted.outline));
    }
    const Target target = op.preferred(listed);
    if (const auto obstacle = op.obstacle(target)) {
      // `Hopper` and `native` imply portable PTX, which an op that requires wgmma cannot have.
      if (!target.is_ptx() || op.obstacle(op.preferred({.sm = target.sm}))) {
        result_.skipped.push_back({op.name(), target.name(), *obstacle});
      }
      return;
    }
    std::vector<Request> requests;
    for (const Variant& variant : wanted.variants) {
      Request request = op.request(variant, target);
      if (planned_.insert(request.key()).second) {
        requests.push_back(std::move(request));
      }
    }
    // A run finds these in its bundles first, so the cache has no use for them.
    const auto is_bundled = [&](const Request& request) {
      return !options_.output && resolver_.from_bundles(request, driver_);
    };
    if (const auto bundled = std::erase_if(requests, is_bundled)) {
      result_.cached += bundled;
      result_.targets.push_back(target);
    }
    if (requests.empty()) {
      return;
    }
    // An NVRTC that suits this machine's driver is the one that a run here will look for. Failing
    // that, any will do: the code may be meant for another machine.
    auto nvrtc = resolver_.toolchains().choose(target, driver_, compiler);
    nvrtc = nvrtc ? nvrtc : resolver_.toolchains().choose(target, std::nullopt, compiler);
    if (!nvrtc) {
      result_.skipped.push_back({op.name(), target.name(),
                                 resolver_.toolchains().explain(target, std::nullopt, compiler)});
      return;
    }
    for (Request& request : requests) {
      jobs_.emplace_back(std::move(request), *nvrtc);
    }
  }

  void run(std::size_t threads) {
    report_progress();
    parallel_for<Compiler>(jobs_.size(), threads, [&](std::size_t index, Compiler& compiler) {
      const auto& [request, nvrtc] = jobs_[index];
      try {
        record(request, resolver_.from_nvrtc(request, nvrtc, compiler));
      } catch (const Error& error) {
        record(request, error);
      }
    });
  }

  PrebuildResult finish(const TargetSelection& selection) {
    normalize(result_.targets);
    if (!result_.skipped.empty() && !selection.inherited) {
      result_.errors.push_back(formatted("not every target of {} can be built", selection.origin));
    } else if (!result_.skipped.empty() && result_.targets.empty() && result_.failed == 0) {
      result_.errors.push_back(formatted("no target of {} can be built", selection.origin));
    }
    if (!options_.output) {
      check_cache_holds_all();
    } else if (result_.errors.empty()) {
      Bundle::write(*options_.output, blobs_);
    }
    return std::move(result_);
  }

 private:
  void record(const Request& request, const Resolved& resolved) {
    Blob blob = blob_of(request, resolved.artifact);
    const std::scoped_lock lock(mutex_);
    ++(resolved.origin == Resolved::Origin::compiler ? result_.compiled : result_.cached);
    result_.targets.push_back(request.target);
    all_stored_ = all_stored_ && resolved.stored;
    bytes_ += blob.payload.size();
    if (options_.output) {
      blobs_.emplace(request.key(), std::move(blob));
    }
    finish_job(request, &resolved.artifact, nullptr);
  }

  /// One mistake fails every variant for every target, so a log is kept only once.
  void record(const Request& request, const Error& error) {
    const std::string_view message = error.what();
    const auto line_end = message.find('\n');
    const std::scoped_lock lock(mutex_);
    // A file may well have a kernel for some targets only.
    if (error.code() != ErrorCode::unsupported || !options_.kernels.empty()) {
      ++result_.failed;
      if (logs_.emplace(line_end == std::string_view::npos ? message : message.substr(line_end))
              .second) {
        result_.errors.emplace_back(message);
      }
    }
    finish_job(request, nullptr, &error);
  }

  void finish_job(const Request& request, const Artifact* artifact, const Error* error) {
    if (options_.on_result) {
      options_.on_result(request, artifact, error);
    }
    ++done_;
    report_progress();
  }

  void report_progress() const {
    if (options_.on_progress) {
      options_.on_progress(done_, jobs_.size());
    }
  }

  void check_cache_holds_all() {
    const auto capacity = resolver_.settings().cache.capacity;
    if (!all_stored_) {
      result_.errors.emplace_back(
          "no cache folder could be written, so nothing was kept. Set OPFORGE_CACHE_DIR, or use "
          "--output.");
    } else if (bytes_ > capacity) {
      warn_once("cache size", formatted("the build made {} and OPFORGE_CACHE_SIZE keeps only {}.",
                                        format_size(bytes_), format_size(capacity)));
    }
  }

  Resolver& resolver_;
  const PrebuildOptions& options_;
  std::optional<CudaVersion> driver_ = installed_driver_version();
  std::set<Digest> planned_;
  std::vector<std::pair<Request, NvrtcInstall>> jobs_;

  std::mutex mutex_;
  PrebuildResult result_;
  std::map<Digest, Blob> blobs_;
  std::set<std::string> logs_;
  std::size_t done_ = 0;
  std::uint64_t bytes_ = 0;
  bool all_stored_ = true;
};

}  // namespace

PrebuildResult prebuild(Resolver& resolver, const Catalog& catalog,
                        const PrebuildOptions& options) {
  const Ops ops = open_ops(resolver, catalog, options);
  const std::size_t threads = thread_count(options.jobs);
  // CPU ops are built already, so with no others there need be no target.
  const bool has_work = !ops.empty() || !trim(options.arch).empty();
  const TargetSelection selection = has_work ? select_targets(options.arch) : TargetSelection{};
  if (options.output) {
    Bundle::check_destination(*options.output);
  }
  Prebuild build(resolver, options);
  {
    Compiler compiler;
    for (const auto& op : ops) {
      for (const Target& target : selection.targets) {
        build.plan(op, target, compiler);
      }
    }
  }
  build.run(threads);
  return build.finish(selection);
}

}  // namespace opforge::internal
