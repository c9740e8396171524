#include "python/optimizers/batch.hpp"

#include <nanobind/stl/vector.h>

namespace opforge::python {
namespace {

void measure(std::span<const Gradient> gradients, int device, double max_norm,
             nb::handle grad_scale, nb::handle workspace) {
  const auto floats = workspace_of(workspace, device);
  if (floats.size() < GradientClipper::workspace_floats) {
    throw nb::value_error("the workspace is too small");
  }
  const ClipOptions options{.max_norm = max_norm,
                            .workspace = floats.data(),
                            .device_grad_scale = static_cast<float*>(device_scalar(
                                grad_scale, {"grad_scale"}, Tensor::Element::fp32, device)),
                            .stream = current_stream(device),
                            .device = device};
  const nb::gil_scoped_release unlocked;
  static const auto* const clipper = new GradientClipper(builder());
  clipper->measure(gradients, options);
}

void measure_gradients(const std::vector<const Batch*>& batches, int device, double max_norm,
                       nb::handle grad_scale, nb::handle workspace) {
  std::vector<Gradient> gradients;
  for (const Batch* batch : batches) {
    batch->add_gradients(device, gradients);
  }
  measure(gradients, device, max_norm, grad_scale, workspace);
}

/// The workspace then starts with the norm of them all.
void measure_tensors(const nb::list& tensors, int device, nb::handle workspace) {
  std::vector<Gradient> gradients;
  for (const nb::handle object : tensors) {
    const Tensor tensor = Tensor::of(object, {"a gradient"});
    if (!tensor.contiguous || tensor.device != device) {
      throw nb::value_error("each gradient must be contiguous, and on the workspace's GPU");
    }
    gradients.push_back({tensor.data, tensor.count, tensor.dtype()});
  }
  measure(gradients, device, 1, nb::none(), workspace);
}

}  // namespace

// It and the ops made from it are never destroyed: a daemon thread may be in one at exit.
const Builder& builder() {
  static const auto* const instance = new Builder;
  return *instance;
}

nb::object Columns::item(const nb::list& column, const char* role, std::size_t row) const {
  if (column.size() != rows()) {
    throw nb::value_error((std::string("the list of ") + role + " has " +
                           std::to_string(column.size()) + " items, and there are " +
                           std::to_string(rows()) + " parameters")
                              .c_str());
  }
  return column[row];
}

Tensor Columns::beside(const Tensor& param, const nb::list& column, const char* role) const {
  return param.companion(item(column, role, param.name.index), role);
}

std::optional<Tensor> Columns::maybe_beside(const Tensor& param, const nb::list& column,
                                            const char* role) const {
  if (column.empty() || item(column, role, param.name.index).is_none()) {
    return std::nullopt;
  }
  return beside(param, column, role);
}

void require_dtype_of(const Tensor& tensor, const Tensor& other, bool or_fp32) {
  const bool excused = or_fp32 && tensor.element == Tensor::Element::fp32;
  if (tensor.element != other.element && !excused) {
    const bool has_choice = or_fp32 && other.element != Tensor::Element::fp32;
    tensor.require_dtype(false, other.dtype_text() + " like " + other.name.text() +
                                    (has_choice ? ", or torch.float32" : ""));
  }
}

std::span<float> workspace_of(nb::handle object, int device) {
  const Tensor tensor = Tensor::of(object, {"the workspace"});
  tensor.require_element(Tensor::Element::fp32);
  if (!tensor.contiguous || tensor.device != device || device == on_host) {
    throw nb::value_error("the workspace must be contiguous, and on the tensors' GPU");
  }
  return {static_cast<float*>(tensor.data), static_cast<std::size_t>(tensor.count)};
}

void bind_batch(nb::module_& module) {
  nb::class_<Batch>(module, "Batch").def_prop_ro("devices", &Batch::devices);
  module.def("measure_gradients", measure_gradients, nb::arg("batches"), nb::arg("device"),
             nb::arg("max_norm"), nb::arg("grad_scale").none(), nb::arg("workspace"));
  module.def("measure_tensors", measure_tensors);
  module.attr("CLIP_WORKSPACE_FLOATS") = GradientClipper::workspace_floats;
  module.attr("ON_HOST") = on_host;
}

}  // namespace opforge::python
