#include <algorithm>

#include "python/optimizers/batch.hpp"

namespace opforge::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

class LambBatch : public BatchOf<LambTensor> {
 public:
  LambBatch(const nb::list& params, const nb::list& grads, const nb::list& exp_avgs,
            const nb::list& exp_avg_sqs, const nb::list& steps, const nb::list& copies,
            nb::handle describe) {
    keep({params, grads, exp_avgs, exp_avg_sqs, copies});
    const Columns columns(params, describe);
    for (std::size_t row = 0; row < columns.rows(); ++row) {
      Tensor param = columns.param(row);
      const DType dtype = param.dtype();
      Tensor grad = columns.beside(param, grads, "grad");
      Tensor exp_avg = columns.beside(param, exp_avgs, "exp_avg");
      Tensor exp_avg_sq = columns.beside(param, exp_avg_sqs, "exp_avg_sq");
      auto copy = columns.maybe_beside(param, copies, "output_param");
      const DType grad_dtype = grad.dtype();
      if (dtype != DType::fp32) {
        require_dtype_of(grad, param);
      }
      exp_avg.require_element(Tensor::Element::fp32);
      exp_avg_sq.require_element(Tensor::Element::fp32);
      if (copy) {
        require_dtype_of(*copy, grad);
      }
      const auto step = nb::cast<std::int64_t>(columns.item(steps, "step", row));
      const auto make_entry = [&] {
        return LambTensor{.param = param.data,
                          .grad = grad.data,
                          .exp_avg = static_cast<float*>(exp_avg.data),
                          .exp_avg_sq = static_cast<float*>(exp_avg_sq.data),
                          .count = param.count,
                          .dtype = dtype,
                          .step = step,
                          .grad_dtype = grad_dtype,
                          .param_copy = copy ? copy->data : nullptr};
      };
      add({{&param, true},
           {&grad, false},
           {&exp_avg, true},
           {&exp_avg_sq, true},
           {copy ? &*copy : nullptr, true}},
          columns.rows(), make_entry);
    }
    find_overlaps();
  }

  [[nodiscard]] std::size_t workspace_floats(int device) const {
    return FusedLamb::workspace_floats(on(device));
  }

  /// Returns how many ratios the workspace now starts with.
  [[nodiscard]] std::size_t step(int device, LambOptions options, nb::handle workspace,
                                 nb::handle grad_scale, nb::handle squared_norms,
                                 bool has_ratios) const {
    const std::span<float> floats = workspace_of(workspace, device);
    options.device_grad_scale = static_cast<const float*>(
        device_scalar(grad_scale, {"grad_scale"}, Tensor::Element::fp32, device));
    const std::span norms =
        squared_norms.is_none() ? std::span<float>() : workspace_of(squared_norms, device);
    if (!squared_norms.is_none() && norms.size() < 2 * on(device).size()) {
      throw nb::value_error("squared_norms is too small");
    }
    options.has_ratios = has_ratios;
    options.stream = current_stream(device);
    options.device = device;
    update_on(device, [&](auto entries, std::size_t first) {
      static const auto* const lamb = new FusedLamb(builder());
      // It leaves the ratios of earlier turns alone.
      options.workspace = floats.subspan(std::min(first, floats.size()));
      options.squared_norms = norms.empty() ? nullptr : &norms[2 * first];
      lamb->step(entries, options);
    });
    return on(device).size();
  }
};

}  // namespace

void bind_lamb(nb::module_& module) {
  nb::class_<LambOptions>(module, "LambOptions")
      .def(nb::init<double, double, double, double, double, bool, bool, double, double, double>(),
           "lr"_a, "beta1"_a, "beta2"_a, "eps"_a, "weight_decay"_a, "eps_inside_sqrt"_a,
           "bias_correction"_a, "min_coeff"_a, "max_coeff"_a, "scale"_a);
  using List = const nb::list&;
  nb::class_<LambBatch, Batch>(module, "LambBatch")
      .def(nb::init<List, List, List, List, List, List, nb::handle>(), "params"_a, "grads"_a,
           "exp_avgs"_a, "exp_avg_sqs"_a, "steps"_a, "copies"_a, "describe"_a.none())
      .def("workspace_floats", &LambBatch::workspace_floats)
      .def("step", &LambBatch::step, "device"_a, "options"_a, "workspace"_a,
           "grad_scale"_a = nb::none(), "squared_norms"_a = nb::none(), "has_ratios"_a = false);
}

}  // namespace opforge::python
