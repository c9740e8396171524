#include "opforge/transformer.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "python/addresses.hpp"
#include "python/optimizers/batch.hpp"

namespace opforge::python {
namespace {

/// The input, and then the twelve parameters; or their gradients.
using Thirteen = std::array<Address, 13>;

template <typename T>
LayerWeights<T*> weights_in(const Thirteen& all) {
  return {at<T>(all[1]), at<T>(all[2]),  at<T>(all[3]),  at<T>(all[4]),
          at<T>(all[5]), at<T>(all[6]),  at<T>(all[7]),  at<T>(all[8]),
          at<T>(all[9]), at<T>(all[10]), at<T>(all[11]), at<T>(all[12])};
}

void make_shape(LayerShape* shape, const std::array<std::int64_t, 5>& sizes, int dtype,
                bool pre_layer_norm, bool recompute_norms, bool recompute_gelu) {
  new (shape) LayerShape{sizes[0],       sizes[1],        sizes[2],
                         sizes[3],       sizes[4],        static_cast<DType>(dtype),
                         pre_layer_norm, recompute_norms, recompute_gelu};
}

void make_options(LayerOptions* options, int device, Address key_bias, const Strided& mask,
                  Address seed, std::optional<Layout> layout, bool causal, bool exact_gelu,
                  double attention_dropout, double hidden_dropout, double epsilon) {
  new (options) LayerOptions{{.layout = std::move(layout),
                              .causal = causal,
                              .key_bias = at<float>(key_bias),
                              .mask = score_term(mask),
                              .dropout = attention_dropout,
                              .device_seed = at<std::uint64_t>(seed),
                              .stream = current_stream(device),
                              .device = device},
                             hidden_dropout,
                             epsilon,
                             exact_gelu};
}

LayerTensors tensors_of(const Thirteen& inputs, Address saved, Address workspace) {
  return {at<void>(inputs[0]), weights_in<const void>(inputs), at<void>(saved),
          at<void>(workspace)};
}

void forward(const TransformerLayer& op, const LayerShape& shape, const LayerOptions& options,
             const Thirteen& inputs, Address saved, Address workspace, Address output) {
  op.forward(shape, tensors_of(inputs, saved, workspace), at<void>(output), options);
}

void backward(const TransformerLayer& op, const LayerShape& shape, const LayerOptions& options,
              const Thirteen& inputs, Address saved, Address workspace, Address of_output,
              const Thirteen& gradients, bool may_overwrite_saved) {
  op.backward(shape, tensors_of(inputs, saved, workspace),
              {at<void>(of_output), at<void>(gradients[0]), weights_in<void>(gradients),
               may_overwrite_saved},
              options);
}

}  // namespace

void bind_transformer(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<LayerShape>(module, "LayerShape")
      .def("__init__", make_shape)
      .def("saved_bytes", TransformerLayer::saved_bytes)
      .def("forward_workspace_bytes", TransformerLayer::forward_workspace_bytes)
      .def("backward_workspace_bytes", TransformerLayer::backward_workspace_bytes);
  nb::class_<LayerOptions>(module, "LayerOptions")
      .def("__init__", make_options, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  nb::class_<TransformerLayer>(module, "TransformerLayer")
      .def(nb::init<>())
      .def("forward", forward, WithoutGil())
      .def("backward", backward, WithoutGil());
}

}  // namespace opforge::python
