#include "python/optimizers/batch.hpp"

namespace opforge::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

class AdagradBatch : public BatchOf<AdagradTensor> {
 public:
  AdagradBatch(const nb::list& params, const nb::list& grads, const nb::list& exp_avg_sqs,
               nb::handle describe) {
    keep({params, grads, exp_avg_sqs});
    const Columns columns(params, describe);
    for (std::size_t row = 0; row < columns.rows(); ++row) {
      Tensor param = columns.param(row);
      const DType dtype = param.dtype();
      Tensor grad = columns.beside(param, grads, "grad");
      Tensor sums = columns.beside(param, exp_avg_sqs, "exp_avg_sq");
      require_dtype_of(grad, param);
      require_dtype_of(sums, param, /*or_fp32=*/true);
      add({{&param, true}, {&grad, false}, {&sums, true}}, columns.rows(), [&] {
        return AdagradTensor{param.data,  grad.data, sums.data,
                             param.count, dtype,     sums.element == Tensor::Element::fp32};
      });
    }
    find_overlaps();
  }

  void step(double learning_rate, double epsilon, double weight_decay) const {
    update_on(on_host, [&](auto entries, std::size_t /*first*/) {
      cpu_adagrad_step(entries, {learning_rate, epsilon, weight_decay});
    });
  }
};

}  // namespace

void bind_adagrad(nb::module_& module) {
  using List = const nb::list&;
  nb::class_<AdagradBatch, Batch>(module, "AdagradBatch")
      .def(nb::init<List, List, List, nb::handle>(), "params"_a, "grads"_a, "exp_avg_sqs"_a,
           "describe"_a.none())
      .def("step", &AdagradBatch::step, "lr"_a, "eps"_a, "weight_decay"_a);
}

}  // namespace opforge::python
