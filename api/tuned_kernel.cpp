#include <algorithm>

#include "api/access.hpp"
#include "builder/runtime/conversion.hpp"
#include "builder/tune/tuner.hpp"
#include "opforge/tuning.hpp"
#include "support/error.hpp"

namespace opforge {
namespace {

using detail::TuningKey;
using internal::fail;
using internal::quote;

detail::TuningPlan plan_of(std::string kernel, const TuningSpace& space) {
  if (!space.launch) {
    fail(ErrorCode::invalid_argument, "cannot tune {}: its space has no `launch`", kernel);
  }
  detail::TuningPlan plan{.kernel = std::move(kernel),
                          .key = space.key,
                          .bucketed = space.bucketed,
                          .scratch = space.scratch,
                          .tolerance = space.tolerance,
                          .budget_seconds = space.budget_seconds};
  for (const auto* axes : {&space.axes, &space.defines}) {
    for (const auto& [name, values] : *axes) {
      plan.axes.push_back({.name = name, .is_define = axes == &space.defines});
      std::ranges::transform(values, std::back_inserter(plan.axes.back().values),
                             &TemplateArgument::code);
    }
  }
  return plan;
}

/// A candidate, with the integers that are known beside it.
template <typename IntegerNamed>
class CandidateChoice final : public Choice {
 public:
  CandidateChoice(const internal::Space& space, std::size_t candidate, IntegerNamed integer_named)
      : space_(space), candidate_(candidate), integer_named_(integer_named) {}

  std::int64_t operator[](std::string_view name) const override {
    const auto value = space_.value(candidate_, name);
    if (!value) {
      return integer_named_(name);
    }
    if (*value == "true" || *value == "false") {
      return *value == "true" ? 1 : 0;
    }
    const auto number = internal::parse_integer(*value);
    if (!number) {
      fail(ErrorCode::invalid_argument,
           "the axis '{}' is {}, which is no integer. Ask for its text.", name, quote(*value));
    }
    return *number;
  }

  [[nodiscard]] std::string_view text(std::string_view axis) const override {
    const auto value = space_.value(candidate_, axis);
    if (!value) {
      fail(ErrorCode::invalid_argument, "{} has no axis {}", space_.plan().kernel, quote(axis));
    }
    return *value;
  }

 private:
  const internal::Space& space_;
  std::size_t candidate_;
  IntegerNamed integer_named_;
};

}  // namespace

struct TunedKernel::State {
  std::shared_ptr<internal::Tuner> tuner;
  /// It is loaded only if it is chosen, but can tell the device of any launch.
  std::shared_ptr<internal::LazyKernel> first;
  TuningSpace space;
};

class TunedKernel::Call final : public detail::TuningSubject {
 public:
  Call(const State& state, const TunedLaunch& config, detail::Arguments arguments)
      : state_(state),
        space_(state.tuner->space()),
        config_(config),
        arguments_(arguments),
        device_(
            state.first->device_for({.stream = config.stream, .device = config.device}, arguments)),
        signature_(state.tuner->signature(device_)) {
    if (arguments.count != signature_.parameters.size()) {
      fail(ErrorCode::invalid_argument,
           "cannot launch {}: it takes {} arguments {}, and was given {}", space_.plan().kernel,
           signature_.parameters.size(), internal::parameters_text(signature_.parameters),
           arguments.count);
    }
  }

  std::size_t choose() {
    TuningKey key{};
    std::ranges::transform(signature_.key_parameters, key.begin(),
                           [&](std::size_t index) { return integer_at(index); });
    const auto known = state_.tuner->known(device_, key);
    return known ? *known : state_.tuner->choose(device_, config_.stream, key, *this);
  }

  void launch(std::size_t candidate) const {
    state_.tuner->kernel(candidate)->launch_on(device_, settings_of(candidate), arguments_);
  }

 private:
  [[nodiscard]] std::int64_t integer_at(std::size_t index) const {
    static const detail::Slot integer{
        .type = "an integer", .size = sizeof(std::int64_t), .scalar = detail::Scalar::i64};
    std::int64_t number = 0;
    const detail::Misfit misfit =
        internal::convert(integer, arguments_.types[index], arguments_.values[index], &number);
    if (!misfit.reason.empty()) {
      fail(ErrorCode::invalid_argument, "cannot launch {}: in a key or a Choice, {} {}",
           space_.plan().kernel, internal::parameter_text(signature_.parameters, index),
           misfit.reason);
    }
    return number;
  }

  [[nodiscard]] Launch settings_of(std::size_t candidate) const {
    const internal::Slots& parameters = signature_.parameters;
    Launch settings =
        state_.space.launch(CandidateChoice(space_, candidate, [&](std::string_view name) {
          const auto found = std::ranges::find(parameters, name, &detail::Slot::name);
          if (found == parameters.end()) {
            fail(ErrorCode::invalid_argument, "{} has no axis or parameter {}",
                 space_.plan().kernel, quote(name));
          }
          return integer_at(found - parameters.begin());
        }));
    settings.stream = config_.stream;
    return settings;
  }

  std::vector<std::size_t> allowed(const TuningKey& key) override {
    const internal::Strings& names = space_.key_names();
    const auto in_key = [&](std::string_view name) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) {
        fail(ErrorCode::invalid_argument,
             "cannot tune {}: `where` asks for {}, which is no axis and is not in the key",
             space_.plan().kernel, quote(name));
      }
      return key[found - names.begin()];
    };
    std::vector<std::size_t> candidates;
    for (std::size_t candidate = 0; candidate < space_.size(); ++candidate) {
      if (!state_.space.where || state_.space.where(CandidateChoice(space_, candidate, in_key))) {
        candidates.push_back(candidate);
      }
    }
    return candidates;
  }

  Invocation invocation(std::size_t candidate, const internal::Slots& /*parameters*/) override {
    Invocation made{settings_of(candidate), arguments_};
    for (const TunedOutput& output : config_.outputs) {
      made.arrays.push_back({output.data_, output.bytes_, output.scalar_, true});
    }
    return made;
  }

  [[nodiscard]] bool is_empty() const override {
    return !config_.outputs.empty() &&
           std::ranges::all_of(config_.outputs, [](const auto& each) { return each.bytes_ == 0; });
  }

  [[nodiscard]] bool has_reference() const override { return config_.reference != nullptr; }

  Filled run_reference(const internal::Strings& outputs) override {
    config_.reference();
    return {outputs, config_.stream};
  }

  const State& state_;
  const internal::Space& space_;
  const TunedLaunch& config_;
  detail::Arguments arguments_;
  int device_;
  const detail::TuningSignature& signature_;
};

TunedKernel::TunedKernel(const Op& op, std::string kernel, TuningSpace space) {
  auto tuner = detail::Access::tuner(op, plan_of(std::move(kernel), space));
  state_ = std::make_shared<State>(tuner, tuner->kernel(0), std::move(space));
}

void TunedKernel::launch_erased(const TunedLaunch& config, detail::Arguments arguments) const {
  Call call(*state_, config, arguments);
  call.launch(call.choose());
}

std::map<std::string, std::string> TunedKernel::choose_erased(const TunedLaunch& config,
                                                              detail::Arguments arguments) const {
  const auto choice = state_->tuner->space().choice(Call(*state_, config, arguments).choose());
  return {choice.begin(), choice.end()};
}

}  // namespace opforge
