#include <unordered_map>
#include <utility>

#include "python/optimizers/batch.hpp"
#include "python/optimizers/optimizer_state.hpp"

namespace opforge::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

/// How far ahead of a loop over parameters their memory is asked for.
constexpr std::size_t rows_ahead = 8;

/// The objects of one parameter's update.
struct Row {
  std::size_t index = 0;
  nb::object param;
  nb::object grad;
  nb::object exp_avg;
  nb::object exp_avg_sq;
  /// May be null.
  nb::object master;
  /// Null unless the optimizer rounds at random. Then those that the state lacks are None.
  nb::object exp_avg_scale;
  nb::object exp_avg_sq_scale;
  nb::object compensation;
  std::uint32_t random_offset = 0;
  /// The number of this update; or 0, and a tensor that counts the updates made so far.
  std::int64_t step = 0;
  nb::object counter;
  /// The optimizer's dict for the parameter, where there is an optimizer.
  nb::object state;
  bool state_is_new = false;
};

nb::str interned(const char* text) {
  return nb::steal<nb::str>(PyUnicode_InternFromString(text));
}

/// None if there is no such key.
nb::object item_of(nb::handle dict, const nb::str& key) {
  PyObject* item = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (item == nullptr && PyErr_Occurred() != nullptr) {
    throw nb::python_error();
  }
  return item != nullptr ? nb::borrow(item) : nb::none();
}

/// What 8-bit state has besides its two moments, all of it checked.
struct LeanState {
  LeanState(const Row& row, const Tensor& param, const Tensor& exp_avg, const Tensor& exp_avg_sq)
      : exp_avg_scale(scales_in(row.exp_avg_scale, param, "exp_avg_scale")),
        exp_avg_sq_scale(scales_in(row.exp_avg_sq_scale, param, "exp_avg_sq_scale")) {
    exp_avg.require_element(Tensor::Element::int8);
    exp_avg_sq.require_element(Tensor::Element::uint8);
    if (param.element != Tensor::Element::fp32) {
      compensation = param.companion(row.compensation, "compensation");
      compensation->require_element(Tensor::Element::int8);
    }
  }

  static void* scales_in(nb::handle object, const Tensor& param, const char* role) {
    const Tensor scales = Tensor::of(object, {role, param.name.index, param.name.describe});
    scales.require_element(Tensor::Element::bf16);
    if (!scales.contiguous || scales.device != param.device ||
        scales.count != (param.count + 31) / 32) {
      throw nb::value_error(
          (scales.name.text() +
           " must be contiguous and on the parameter's device, with one scale for each 32 elements")
              .c_str());
    }
    return scales.data;
  }

  void* exp_avg_scale;
  void* exp_avg_sq_scale;
  std::optional<Tensor> compensation;
};

class AdamBatch : public BatchOf<AdamTensor> {
 public:
  AdamBatch(const nb::list& params, const nb::list& grads, const nb::list& exp_avgs,
            const nb::list& exp_avg_sqs, std::int64_t step, nb::handle describe) {
    const Columns columns(params, describe);
    for (std::size_t row = 0; row < columns.rows(); ++row) {
      rows_.push_back({.index = row,
                       .param = params[row],
                       .grad = columns.item(grads, "grad", row),
                       .exp_avg = columns.item(exp_avgs, "exp_avg", row),
                       .exp_avg_sq = columns.item(exp_avg_sqs, "exp_avg_sq", row),
                       .step = step});
    }
    add_rows(describe);
    find_overlaps();
  }

  /// Those of a group's parameters that have a gradient. With thousands of small tensors this loop
  /// is most of a step, which is why it is not in Python.
  /// `new_state(param)` makes a missing state. `make_counter(param, state)` gives the tensor that
  /// counts a parameter's steps; with None for it, the host counts. Unless it is None,
  /// `random_offsets` has one for each parameter, and state of 8 bits or of bf16 is rounded at
  /// random.
  AdamBatch(const nb::list& params, StateCursor& states, bool with_masters, nb::handle new_state,
            nb::handle make_counter, nb::handle random_offsets, nb::handle describe)
      : all_states_(states.state()) {
    const nb::str grad = interned("grad");
    const nb::str exp_avg = interned("exp_avg");
    const nb::str exp_avg_sq = interned("exp_avg_sq");
    const nb::str master = interned("master_param");
    rows_.reserve(params.size());
    for (std::size_t index = 0; index < params.size(); ++index) {
      if (index + 2 * rows_ahead < params.size()) {
        Tensor::prefetch({nb::object(params[index + 2 * rows_ahead])}, Tensor::Part::record);
        Tensor::prefetch({nb::object(params[index + rows_ahead])}, Tensor::Part::autograd);
      }
      Row row{.index = index, .param = params[index]};
      row.state = states.find(row.param);
      row.grad = nb::getattr(row.param, grad);
      if (!row.grad.is_none()) {
        rows_.push_back(std::move(row));
      }
    }
    // A loop of its own is short enough for the CPU to wait for several rows' memory at once.
    for (std::size_t at = 0; at < rows_.size(); ++at) {
      __builtin_prefetch(rows_[std::min(at + rows_ahead, rows_.size() - 1)].state.ptr());
      Row& row = rows_[at];
      row.state_is_new = !row.state.is_valid() || nb::len(row.state) == 0;
      if (row.state_is_new) {
        row.state = new_state(row.param);
      }
      row.exp_avg = item_of(row.state, exp_avg);
      row.exp_avg_sq = item_of(row.state, exp_avg_sq);
      row.master = with_masters ? item_of(row.state, master) : nb::object();
      if (!random_offsets.is_none()) {
        row.exp_avg_scale = item_of(row.state, interned("exp_avg_scale"));
        row.exp_avg_sq_scale = item_of(row.state, interned("exp_avg_sq_scale"));
        row.compensation = item_of(row.state, interned("compensation"));
        row.random_offset = nb::cast<std::uint32_t>(random_offsets[row.index]);
      }
      if (make_counter.is_none()) {
        // It is a tensor after steps that were counted on the GPU.
        const nb::object made = item_of(row.state, step_key_);
        row.step =
            1 + nb::cast<std::int64_t>(PyLong_CheckExact(made.ptr()) ? made : nb::int_(made));
      } else {
        row.counter = make_counter(row.param, row.state);
      }
    }
    add_rows(describe);
    if (find_overlaps() && chain_repeated_params()) {
      clear();
      add_rows(describe);
      find_overlaps();
    }
  }

  void step(int device, AdamOptions options, nb::handle learning_rate, nb::handle grad_scale,
            nb::handle skip) const {
    const auto scalar = [&](nb::handle object, const char* name) {
      return static_cast<const float*>(
          device_scalar(object, {name}, Tensor::Element::fp32, device));
    };
    options.device_learning_rate = scalar(learning_rate, "lr");
    options.device_grad_scale = scalar(grad_scale, "grad_scale");
    options.device_skip = scalar(skip, "found_inf");
    if (device == on_host) {
      update_on(device,
                [&](auto entries, std::size_t /*first*/) { cpu_adam_step(entries, options); });
      return;
    }
    options.stream = current_stream(device);
    options.device = device;
    update_on(device, [&](auto entries, std::size_t /*first*/) {
      static const auto* const adam = new FusedAdam(builder());
      adam->step(entries, options);
    });
  }

  void rollback(const AdamOptions& options) const {
    update_on(on_host,
              [&](auto entries, std::size_t /*first*/) { cpu_adam_rollback(entries, options); });
  }

  /// Records the step in the optimizer's state. Call it after the step on the last device.
  void commit() const {
    // Nearly all have the same count, and can share one object for it.
    std::int64_t count = 0;
    nb::int_ count_object(0);
    for (const Row& row : rows_) {
      if (row.state.is_valid() && row.step > 0) {
        if (std::exchange(count, row.step) != row.step) {
          count_object = nb::int_(count);
        }
        row.state[step_key_] = count_object;
      }
      if (row.state_is_new) {
        all_states_[row.param] = row.state;
      }
    }
  }

 private:
  /// A parameter that is listed again makes its next update, with the same state. Returns whether
  /// any is.
  bool chain_repeated_params() {
    std::unordered_map<PyObject*, const Row*> latest;
    for (Row& row : rows_) {
      if (const Row* earlier = std::exchange(latest[row.param.ptr()], &row)) {
        const std::size_t index = row.index;
        row = *earlier;
        row.index = index;
        row.step += row.counter.is_valid() ? 0 : 1;
      }
    }
    return latest.size() < rows_.size();
  }

  void add_rows(nb::handle describe) {
    const auto prefetch = [&](std::size_t at, Tensor::Part part) {
      if (at < rows_.size()) {
        Tensor::prefetch({rows_[at].param, rows_[at].grad, rows_[at].exp_avg, rows_[at].exp_avg_sq},
                         part);
      }
    };
    for (std::size_t at = 0; at < rows_.size(); ++at) {
      prefetch(at + 2 * rows_ahead, Tensor::Part::record);
      prefetch(at + rows_ahead, Tensor::Part::storage);
      add_row(rows_[at], describe);
    }
  }

  void add_row(const Row& row, nb::handle describe) {
    Tensor param = Tensor::of(row.param, {"param", row.index, describe});
    const DType dtype = param.dtype();
    Tensor grad = param.companion(row.grad, "grad");
    Tensor exp_avg = param.companion(row.exp_avg, "exp_avg");
    Tensor exp_avg_sq = param.companion(row.exp_avg_sq, "exp_avg_sq");
    require_dtype_of(grad, param);
    std::optional<LeanState> lean;
    if (row.exp_avg_scale.is_valid() && !row.exp_avg_scale.is_none()) {
      lean.emplace(row, param, exp_avg, exp_avg_sq);
    } else {
      require_dtype_of(exp_avg, param, /*or_fp32=*/true);
      require_dtype_of(exp_avg_sq, exp_avg);
    }
    Tensor* compensation = lean && lean->compensation ? &*lean->compensation : nullptr;
    std::optional<Tensor> master;
    if (row.master.is_valid() && !row.master.is_none()) {
      master = param.companion(row.master, "master_param");
      master->require_element(Tensor::Element::fp32);
      exp_avg.require_element(Tensor::Element::fp32);
    }
    void* counter = row.counter.is_valid()
                        ? device_scalar(row.counter, {"step", row.index, describe},
                                        Tensor::Element::int64, param.device)
                        : nullptr;
    const auto make_entry = [&] {
      return AdamTensor{.param = param.data,
                        .grad = grad.data,
                        .exp_avg = exp_avg.data,
                        .exp_avg_sq = exp_avg_sq.data,
                        .count = param.count,
                        .dtype = dtype,
                        .step = row.step,
                        .device_step = static_cast<std::int64_t*>(counter),
                        .fp32_state = exp_avg.element == Tensor::Element::fp32,
                        .master = master ? static_cast<float*>(master->data) : nullptr,
                        .stochastic_rounding = row.exp_avg_scale.is_valid() &&
                                               exp_avg.element == Tensor::Element::bf16,
                        .exp_avg_scale = lean ? lean->exp_avg_scale : nullptr,
                        .exp_avg_sq_scale = lean ? lean->exp_avg_sq_scale : nullptr,
                        .compensation = compensation != nullptr
                                            ? static_cast<std::int8_t*>(compensation->data)
                                            : nullptr,
                        .random_offset = row.random_offset};
    };
    Staging& staging = add({{&param, true},
                            {&grad, false},
                            {&exp_avg, true},
                            {&exp_avg_sq, true},
                            {master ? &*master : nullptr, true},
                            {compensation, true}},
                           rows_.size(), make_entry);
    if (lean) {
      staging.add_written(row.exp_avg_scale);
      staging.add_written(row.exp_avg_sq_scale);
    }
    if (counter != nullptr) {
      staging.add_written(row.counter);
    }
  }

  nb::str step_key_ = interned("step");
  nb::object all_states_;
  /// These keep the tensors alive while the GIL is released.
  std::vector<Row> rows_;
};

}  // namespace

void bind_adam(nb::module_& module) {
  nb::class_<AdamOptions>(module, "AdamOptions")
      .def(nb::init<double, double, double, double, double, bool, bool>(), "lr"_a, "beta1"_a,
           "beta2"_a, "eps"_a, "weight_decay"_a, "adamw"_a, "bias_correction"_a);
  nb::class_<StateCursor>(module, "StateCursor").def(nb::init<nb::dict>());
  using List = const nb::list&;
  nb::class_<AdamBatch, Batch>(module, "AdamBatch")
      .def(nb::init<List, StateCursor&, bool, nb::handle, nb::handle, nb::handle, nb::handle>(),
           "params"_a, "states"_a, "with_masters"_a, "new_state"_a, "make_counter"_a.none(),
           "random_offsets"_a.none(), "describe"_a)
      .def(nb::init<List, List, List, List, std::int64_t, nb::handle>(), "params"_a, "grads"_a,
           "exp_avgs"_a, "exp_avg_sqs"_a, "step"_a, "describe"_a.none())
      .def("step", &AdamBatch::step, "device"_a, "options"_a, "lr"_a = nb::none(),
           "grad_scale"_a = nb::none(), "skip"_a = nb::none())
      .def("rollback", &AdamBatch::rollback)
      .def("commit", &AdamBatch::commit);
}

}  // namespace opforge::python
