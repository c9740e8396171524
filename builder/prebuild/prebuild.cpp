#include "builder/prebuild/prebuild.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <variant>

#include "builder/prebuild/op_selection.hpp"
#include "builder/probe/arch_list.hpp"
#include "builder/probe/driver.hpp"
#include "builder/probe/host.hpp"
#include "builder/service/record.hpp"
#include "builder/service/stored_tunings.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/parallel.hpp"

namespace opforge::internal {
namespace {

class Prebuild {
 public:
  Prebuild(Resolver& resolver, const PrebuildOptions& options)
      : resolver_(resolver), options_(options) {}

  void plan(const OpToBuild& wanted, const Target& listed, Compiler& compiler) {
    const OpSource& op = *wanted.source;
    if (wanted.outline) {
      auto [key, blob] = bundled_outline(op, *wanted.outline);
      label_preparation(blob.labels, preparation_version);
      blobs_.emplace(key, std::move(blob));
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
      const auto found = options_.output ? std::nullopt : resolver_.from_bundles(request, driver_);
      if (found && options_.on_result) {
        options_.on_result(request, &found->artifact, nullptr);
      }
      return found.has_value();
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
    if (!nvrtc && !may_borrow(requests.front())) {
      result_.skipped.push_back(
          {op.name(), target.name(), resolver_.explain(target, std::nullopt, compiler)});
      return;
    }
    for (Request& request : requests) {
      (nvrtc && !options_.remote ? own_jobs_ : remote_jobs_).push_back({std::move(request), nvrtc});
    }
  }

  void add_tunings(const Path& record) {
    for (const auto& [key, tuning] : read_recorded_tunings(record)) {
      if (options_.output) {
        blobs_.emplace(key, tuning_blob(tuning));
      } else {
        keep_tuning(resolver_.cache(), key, tuning);
      }
    }
  }

  void run(std::size_t threads) {
    total_ = own_jobs_.size() + remote_jobs_.size();
    report_progress();
    // These threads only wait. Two for each of the workers' slots keep the queue from running dry.
    constexpr std::size_t most_waiting = 512;
    const std::size_t waiting =
        options_.jobs > 0 || remote_jobs_.empty()
            ? threads
            : std::clamp(2 * resolver_.cluster()->slots(), std::size_t{8}, most_waiting);
    parallel_for<std::monostate>(
        remote_jobs_.size(), waiting,
        [&](std::size_t index, auto& /*state*/) { borrow(remote_jobs_[index]); });
    parallel_for<Compiler>(own_jobs_.size(), threads, [&](std::size_t index, Compiler& compiler) {
      const auto& [request, nvrtc] = own_jobs_[index];
      try {
        record(request, resolver_.from_nvrtc_for_all(request, nvrtc.value(), compiler));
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
  struct Task {
    Request request;
    std::optional<NvrtcInstall> nvrtc;
  };

  bool may_borrow(const Request& request) {
    Cluster* cluster = resolver_.cluster();
    if (cluster == nullptr) {
      return false;
    }
    try {
      cluster->patiently([&] {
        if (!cluster->offer({request}, std::nullopt, resolver_.settings().jit)) {
          throw Error(ErrorCode::no_compiler, "there is no offer");
        }
      });
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  /// A form that suits this machine is the one that a run here will look for. Failing that, any
  /// will do, unless this machine can compile.
  void fetch(const Task& task) {
    const Request& request = task.request;
    auto resolved =
        resolver_.borrow({request}, task.nvrtc ? resolver_.ceiling(driver_, *task.nvrtc) : driver_);
    if (!resolved && driver_ && !task.nvrtc) {
      resolved = resolver_.borrow({request}, std::nullopt);
    }
    if (!resolved) {
      fail(ErrorCode::no_compiler, "cannot get {}. {}", request.description(),
           resolver_.cluster()->explain());
    }
    if (task.nvrtc && is_outdated(request, resolved->artifact)) {
      fail(ErrorCode::no_compiler, "the remote has {} only from an earlier opforge",
           request.description());
    }
    warn_if_outdated(request, resolved->artifact);
    record(request, *resolved);
  }

  /// What no worker answers is left to this machine, if it can.
  void borrow(const Task& task) {
    try {
      if (task.nvrtc) {
        fetch(task);
      } else {
        resolver_.cluster()->patiently([&] { fetch(task); });
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_compiler || !task.nvrtc) {
        record(task.request, error);
        return;
      }
      warn_once("remote", formatted("compiling here: {}", error.what()));
      const std::scoped_lock lock(mutex_);
      own_jobs_.push_back(task);
    }
  }

  void record(const Request& request, const Resolved& resolved) {
    using enum Resolved::Origin;
    Blob blob = blob_of(request, resolved.artifact);
    const std::scoped_lock lock(mutex_);
    ++(resolved.origin == compiler || resolved.origin == worker ? result_.compiled
                                                                : result_.cached);
    result_.fetched += resolved.origin == remote || resolved.origin == worker ? 1 : 0;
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
    } else if (!options_.records.empty()) {
      warn_once(request.description(), message);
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
      options_.on_progress(done_, total_);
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
  std::vector<Task> own_jobs_;
  std::vector<Task> remote_jobs_;
  std::size_t total_ = 0;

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
  if (options.remote) {
    resolver.require_cluster("--remote");
  }
  if (options.output) {
    // Their outlines must not get into the new one.
    resolver.drop_outdated_bundles(catalog);
  }
  const auto ops = select_ops(resolver, catalog, options);
  const std::size_t threads = job_count(options.jobs);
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
  for (const Path& record : options.records) {
    build.add_tunings(record);
  }
  build.run(threads);
  PrebuildResult result = build.finish(selection);
  if (options.output && result.errors.empty()) {
    if (const Bundle bundle(*options.output); is_outdated(bundle, catalog)) {
      write_log("warning", outdated_message(bundle));
    }
  }
  return result;
}

}  // namespace opforge::internal
