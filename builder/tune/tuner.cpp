#include "builder/tune/tuner.hpp"

#include <algorithm>

#include "builder/runtime/conversion.hpp"
#include "builder/service/record.hpp"
#include "builder/service/stored_tunings.hpp"
#include "builder/tune/search.hpp"
#include "builder/tune/stand.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/shared_library.hpp"

namespace opforge::internal {
namespace {

/// An error means that a capture elsewhere forbids using this stream, as the launch will say.
bool is_capturing(int device, Stream stream) {
  const DeviceScope scope(device);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().stream_is_capturing(stream, &status) != CUDA_SUCCESS ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Under compute-sanitizer or Nsight Compute, times say nothing of a real run. And the sanitizer
/// may crash when it follows so many helpers.
bool is_instrumented() {
  return !environment_flag("OPFORGE_TEST_TUNE_ANYWAY", false) &&
         std::ranges::any_of(loaded_libraries(), [](const Path& path) {
           const std::string name = path.filename();
           return name.starts_with("libsanitizer-collection") ||
                  name.starts_with("libcuda-injection");
         });
}

/// Throws unless the plan's names are the kernel's.
detail::TuningSignature signature_of(const Space& space, Slots parameters) {
  const TuningPlan& plan = space.plan();
  const auto index_of = [&](const std::string& name) -> std::size_t {
    const auto found = std::ranges::find(parameters, name, &Slot::name);
    if (found == parameters.end() || name.empty()) {
      fail(ErrorCode::invalid_argument, "cannot tune {}: it has no parameter {}. It takes {}.",
           plan.kernel, quote(name), parameters_text(parameters));
    }
    return found - parameters.begin();
  };
  std::vector<std::size_t> key_parameters;
  std::ranges::transform(space.key_names(), std::back_inserter(key_parameters), index_of);
  std::ranges::for_each(plan.scratch, index_of);
  for (const TuningPlan::Axis& axis : plan.axes) {
    if (std::ranges::count(parameters, axis.name, &Slot::name) > 0) {
      fail(ErrorCode::invalid_argument,
           "cannot tune {}: '{}' is a parameter, which each launch gives, and cannot be an axis",
           plan.kernel, axis.name);
    }
  }
  return {std::move(parameters), key_parameters};
}

}  // namespace

Tuner::Tuner(std::shared_ptr<Module> module, TuningPlan plan)
    : module_(std::move(module)), space_(std::move(plan), module_->source()) {
  const Variant variant = module_->instance(space_.kernel_name(0), {}).second;
  for (const OutlineKernel& kernel : module_->outline().value_or(Outline()).kernels) {
    if (kernel.name == template_of(variant.entry) && kernel.overload == variant.overload) {
      Slots parameters;
      for (const OutlineParameter& parameter : kernel.parameters) {
        parameters.push_back({.name = parameter.name, .type = parameter.type});
      }
      outlined_ = signature_of(space_, std::move(parameters));
    }
  }
}

const detail::TuningSignature& Tuner::signature(int device) {
  return outlined_ ? *outlined_ : *compiled_.get(true, [&] {
    return std::make_shared<const detail::TuningSignature>(
        signature_of(space_, kernel(0)->on(device).artifact().parameters));
  });
}

std::shared_ptr<LazyKernel> Tuner::kernel(std::size_t candidate) {
  return kernels_.get(candidate, [&] {
    return module_->kernel(space_.kernel_name(candidate), space_.defines(candidate));
  });
}

std::size_t Tuner::choose(int device, Stream stream, const TuningKey& key,
                          detail::TuningSubject& subject) {
  const Place place(device, space_.rounded(key));
  const bool is_put_off = subject.is_empty() || is_capturing(device, stream);
  if (const auto fallback = is_put_off ? provisional_.find(place) : std::nullopt) {
    return *fallback;
  }
  const std::string title =
      formatted("{}{}{}", space_.plan().kernel, space_.key_names().empty() ? "" : " for ",
                assignments_text(space_.named(place.second)));
  const SearchTask task{*module_, space_, subject, place.second, subject.allowed(place.second),
                        device,   stream};
  if (task.allowed.empty()) {
    fail(ErrorCode::invalid_argument, "cannot tune {}: no candidate meets the constraints", title);
  }
  const std::size_t fallback = task.allowed.front();
  if (task.allowed.size() == 1 && !subject.has_reference()) {
    return settled_.insert(place, fallback);
  }
  Resolver& resolver = module_->resolver();
  const Digest identity = space_.identity(module_->source(), describe_gpu(device).name,
                                          place.second, task.allowed, subject.has_reference());
  const auto tune = [&] {
    try {
      const Tuning tuning = search(task);
      log_debug("tuned {} in {:.2f} s: {}", title, tuning.seconds,
                assignments_text(tuning.candidates.front().choice));
      return tuning.encode();
    } catch (const Error& error) {
      fail(error.code(), "cannot tune {}: {}", title, error.what());
    }
  };
  const bool may_tune = resolver.settings().jit && !is_put_off;
  try {
    const auto result = may_tune && !is_instrumented() ? find_or_tune(resolver, identity, tune)
                                                       : find_tuning(resolver, identity);
    if (result) {
      const std::size_t winner = winner_in(*result, task.allowed, device);
      record(identity, *result, fallback);
      return settled_.insert(place, winner);
    }
    if (may_tune) {
      note_once(
          formatted("{} has no stored choice, and nothing is tuned under NVIDIA's tools. It takes "
                    "its default.",
                    title));
    }
    log_debug("{} has no stored choice, and takes the default", title);
  } catch (const NoRoom& lack) {
    warn_once("no room to tune", formatted("{} takes its default: tuning needs more memory ({}).",
                                           title, lack.reason));
  }
  return (is_put_off ? provisional_ : settled_).insert(place, fallback);
}

std::size_t Tuner::winner_in(const std::string& result, const std::vector<std::size_t>& allowed,
                             int device) {
  try {
    const std::size_t winner = Tuning::winner_in(result);
    if (!std::ranges::binary_search(allowed, winner)) {
      fail(ErrorCode::io, "it is none of the candidates");
    }
    kernel(winner)->on(device);
    return winner;
  } catch (const Error& error) {
    warn_once(space_.plan().kernel,
              formatted("{} takes its default, since the stored choice cannot run: {}",
                        space_.plan().kernel, error.what()));
    return allowed.front();
  }
}

// A run from the bundle takes the default for any key that was not recorded.
void Tuner::record(const Digest& identity, const std::string& result, std::size_t fallback) {
  const auto& folder = module_->resolver().settings().record;
  if (!folder) {
    return;
  }
  add_tuning_to_record(*folder, identity, result);
  if (std::ranges::any_of(Tuning::decode(result).candidates, [&](const TriedCandidate& each) {
        return each.number == fallback && each.outcome == TriedCandidate::Outcome::timed;
      })) {
    const auto [source, variant] =
        module_->instance(space_.kernel_name(fallback), space_.defines(fallback));
    add_to_record(*folder, *source, &variant);
  }
}

}  // namespace opforge::internal
