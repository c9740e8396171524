#include "python/optimizers/batch.hpp"

namespace opforge::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

class LionBatch : public BatchOf<LionTensor> {
 public:
  LionBatch(const nb::list& params, const nb::list& grads, const nb::list& exp_avgs,
            nb::handle describe) {
    keep({params, grads, exp_avgs});
    const Columns columns(params, describe);
    for (std::size_t row = 0; row < columns.rows(); ++row) {
      Tensor param = columns.param(row);
      const DType dtype = param.dtype();
      Tensor grad = columns.beside(param, grads, "grad");
      Tensor exp_avg = columns.beside(param, exp_avgs, "exp_avg");
      require_dtype_of(grad, param);
      require_dtype_of(exp_avg, param, /*or_fp32=*/true);
      add({{&param, true}, {&grad, false}, {&exp_avg, true}}, columns.rows(), [&] {
        return LionTensor{param.data,  grad.data, exp_avg.data,
                          param.count, dtype,     exp_avg.element == Tensor::Element::fp32};
      });
    }
    find_overlaps();
  }

  void step(double learning_rate, double beta1, double beta2, double weight_decay) const {
    for (const int device : devices()) {
      const LionOptions options{learning_rate,
                                beta1,
                                beta2,
                                weight_decay,
                                device == on_host ? nullptr : current_stream(device),
                                device};
      update_on(device, [&](auto entries, std::size_t /*first*/) {
        if (device == on_host) {
          cpu_lion_step(entries, options);
          return;
        }
        static const auto* const lion = new FusedLion(builder());
        lion->step(entries, options);
      });
    }
  }
};

}  // namespace

void bind_lion(nb::module_& module) {
  using List = const nb::list&;
  nb::class_<LionBatch, Batch>(module, "LionBatch")
      .def(nb::init<List, List, List, nb::handle>(), "params"_a, "grads"_a, "exp_avgs"_a,
           "describe"_a.none())
      .def("step", &LionBatch::step, "lr"_a, "beta1"_a, "beta2"_a, "weight_decay"_a);
}

}  // namespace opforge::python
