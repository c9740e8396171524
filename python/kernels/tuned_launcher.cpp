#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "python/kernels/formulas.hpp"
#include "python/kernels/launcher.hpp"

namespace opforge::python {
namespace {

using detail::Access;
using detail::TuningKey;
using detail::TuningSignature;
using Ordered = KernelCall::Ordered;

struct Candidate {
  KnownKernel known;
  Formulas formulas;
};

/// The candidates for one mix of dtypes and template arguments. The GIL guards it.
struct Tuned {
  /// A `_Plan`. Python owns it, so that its collector can see the user's functions.
  nb::handle plan;
  std::shared_ptr<internal::Tuner> tuner;
  const TuningSignature* signature = nullptr;
  std::unordered_map<std::size_t, Candidate> chosen{};

  [[nodiscard]] Formulas formulas_of(std::size_t candidate) const {
    nb::list names;
    for (const detail::Slot& parameter : signature->parameters) {
      names.append(parameter.name);
    }
    return Formulas(plan.attr("formulas")(candidate, names));
  }
};

Tuned tuned_for(nb::handle plan) {
  using Axes = std::vector<std::tuple<std::string, Strings, bool>>;
  const nb::object rules = plan.attr("rules");
  detail::TuningPlan native{.kernel = nb::cast<std::string>(plan.attr("name")),
                            .key = nb::cast<Strings>(rules.attr("key")),
                            .bucketed = nb::cast<Strings>(rules.attr("bucketed")),
                            .scratch = nb::cast<Strings>(rules.attr("scratch")),
                            .settings = nb::cast<std::string>(plan.attr("settings_text")()),
                            .tolerance = nb::cast<std::optional<double>>(rules.attr("tolerance")),
                            .budget_seconds = nb::cast<double>(rules.attr("budget"))};
  for (const auto& [name, values, is_define] : nb::cast<Axes>(plan.attr("texts"))) {
    native.axes.push_back({name, values, is_define});
  }
  const auto op = nb::cast<Op>(plan.attr("op"));
  Tuned tuned{.plan = plan};
  {
    const nb::gil_scoped_release released;
    tuned.tuner = Access::tuner(op, std::move(native));
  }
  return tuned;
}

TuningKey key_of(const TuningSignature& signature, const Ordered& arguments) {
  TuningKey key{};
  std::ranges::transform(signature.key_parameters, key.begin(), [&](std::size_t index) {
    const auto& [value, keyword, array] = *arguments[index];
    std::int64_t number = 0;
    if (array) {
      return static_cast<std::int64_t>(array->bytes / array->type.element_size);
    }
    if (!value.is_none() && (PyIndex_Check(value.ptr()) == 0 || !nb::try_cast(value, number))) {
      refuse({signature.parameters[index]},
             {.reason = "is in the key, which takes integers and arrays, and was given " +
                        std::string(nb::repr(value).c_str())});
    }
    return number;
  });
  return key;
}

/// The call's only arrays are within structs, and on this device.
struct Elsewhere {
  int device;
};

/// The tuner calls it without the GIL.
class Subject final : public detail::TuningSubject {
 public:
  Subject(const Tuned& tuned, KernelCall& call, const Ordered& arguments, int device)
      : tuned_(tuned),
        call_(call),
        arguments_(arguments),
        device_(device),
        has_reference_(!tuned.plan.attr("rules").attr("reference").is_none()) {}

  std::vector<std::size_t> allowed(const TuningKey& key) override {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<std::vector<std::size_t>>(
        tuned_.plan.attr("allowed")(std::vector(key.begin(), key.end())));
  }

  Invocation invocation(std::size_t candidate, const Slots& parameters) override {
    const nb::gil_scoped_acquire acquired;
    Packer& packer =
        packers_.emplace_back(call_.reader(), records_.emplace_back(),
                              call_.settings().config.device, call_.settings().strided);
    std::vector<python::Array> arrays;
    packer.list_arrays_in(arrays);
    const auto& block = blocks_.emplace_back(KernelCall::pack(packer, parameters, arguments_));
    if (packer.device() != infer_device && packer.device() != device_) {
      throw Elsewhere{packer.device()};
    }
    Invocation made{.arguments = {block.data(), nullptr, arguments_.size()}};
    tuned_.formulas_of(candidate).apply(arguments_, made.config);
    for (const python::Array& array : arrays) {
      const std::span extent = array.extent();
      made.arrays.push_back({extent.data(), extent.size(), array.type.scalar});
    }
    return made;
  }

  [[nodiscard]] bool is_empty() const override {
    bool has_output = false;
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      const std::string& type = tuned_.signature->parameters[index].type;
      const auto& array = arguments_[index]->array;
      if (array && type.find("const") > type.find_last_of("*[")) {
        if (array->bytes > 0) {
          return false;
        }
        has_output = true;
      }
    }
    return has_output;
  }

  [[nodiscard]] bool has_reference() const override { return has_reference_; }

  Filled run_reference(const Strings& outputs) override {
    const nb::gil_scoped_acquire acquired;
    nb::dict values;
    ArrayReader library;
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      values[tuned_.signature->parameters[index].name.c_str()] = arguments_[index]->value;
      library.read(arguments_[index]->value);
    }
    return {nb::cast<Strings>(tuned_.plan.attr("run_reference")(values, outputs)),
            library.stream(device_)};
  }

 private:
  const Tuned& tuned_;
  KernelCall& call_;
  const Ordered& arguments_;
  int device_;
  bool has_reference_;
  std::deque<RecordChecker> records_;
  std::deque<Packer> packers_;
  std::deque<KernelCall::List<void*>> blocks_;
};

class TunedLauncher {
 public:
  TunedLauncher(nb::object plan_for, Strings template_names)
      : dispatch_(std::move(plan_for)), template_names_(std::move(template_names)) {}

  void call(PyObject* positional, PyObject* keywords) {
    KernelCall call(positional, keywords, tuned_keywords(), template_names_);
    with_choice(call, [&](Tuned& tuned, std::size_t number, const Ordered& arguments, int device) {
      auto found = tuned.chosen.find(number);
      if (found == tuned.chosen.end()) {
        Candidate made{{Access::candidate(*tuned.tuner, number)}, tuned.formulas_of(number)};
        found = tuned.chosen.try_emplace(number, std::move(made)).first;
      }
      Candidate& candidate = found->second;
      candidate.formulas.apply(arguments, call.settings().config);
      return call.launch(candidate.known, arguments, device);
    });
  }

  nb::dict choose(const nb::args& positional, const nb::kwargs& keywords) {
    KernelCall call(positional.ptr(), keywords.ptr(), tuned_keywords(), template_names_);
    nb::dict choice;
    with_choice(call,
                [&](Tuned& tuned, std::size_t number, const Ordered& /*all*/, int /*device*/) {
                  choice = nb::cast<nb::dict>(tuned.plan.attr("choice")(number));
                  return true;
                });
    return choice;
  }

 private:
  /// `use` returns false to be called again, for the device that the settings then name.
  void with_choice(KernelCall& call, const auto& use) {
    Tuned& tuned = dispatch_.of(call, tuned_for);
    try {
      const int device = call.device();
      if (tuned.signature == nullptr) {
        tuned.signature = [&] {
          const nb::gil_scoped_release released;
          return &Access::signature(*tuned.tuner, Access::device_for(device, nullptr));
        }();
      }
      const Ordered arguments = call.in_order(tuned.signature->parameters, {});
      if (use(tuned, candidate_for(tuned, call, arguments, device), arguments, device)) {
        return;
      }
    } catch (const Elsewhere& other) {
      call.settings().config.device = other.device;
    } catch (const nb::builtin_exception& error) {
      refuse_launch(nb::cast<std::string>(tuned.plan.attr("name")), error);
    }
    with_choice(call, use);
  }

  static std::size_t candidate_for(const Tuned& tuned, KernelCall& call, const Ordered& arguments,
                                   int device) {
    const TuningKey key = key_of(*tuned.signature, arguments);
    if (const auto known = Access::known(*tuned.tuner, device, key)) {
      return *known;
    }
    Stream stream = call.stream_on(Access::device_for(device, nullptr));
    Subject subject(tuned, call, arguments, device);
    const nb::gil_scoped_release released;
    return Access::choose(*tuned.tuner, device, stream, key, subject);
  }

  Dispatch<Tuned> dispatch_;
  Strings template_names_;
};

}  // namespace

void bind_tuned_launcher(nb::module_& module) {
  nb::class_<TunedLauncher>(module, "TunedLauncher", call_slot<TunedLauncher>())
      .def(nb::init<nb::object, Strings>())
      .def("choose", &TunedLauncher::choose,
           "Return each axis's value for that launch. It tunes if need be, and changes no array.");
}

}  // namespace opforge::python
