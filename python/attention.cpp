#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "opforge/detail/block_ops.hpp"
#include "python/addresses.hpp"
#include "python/optimizers/batch.hpp"

namespace opforge::python {
namespace {

using Shape = std::array<std::int64_t, 5>;

HeadTensor head_tensor(const Strided& tensor) {
  return {at<void>(tensor.first), tensor.second[0], tensor.second[1], tensor.second[2]};
}

AttentionShape shape_of(const Shape& sizes, int dtype) {
  return {sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], static_cast<DType>(dtype)};
}

/// A forward pass, or the first half of what a backward pass is given.
struct AttentionCall {
  AttentionShape shape;
  AttentionTensors tensors;
  AttentionOptions options;
};

void make_call(AttentionCall* call, const Shape& sizes, int dtype, int device,
               const std::array<Strided, 6>& tensors, Address saved, Address key_bias, Address seed,
               std::optional<Layout> layout, std::optional<double> scale, bool causal,
               double dropout) {
  new (call) AttentionCall{
      shape_of(sizes, dtype),
      {head_tensor(tensors[0]), head_tensor(tensors[1]), head_tensor(tensors[2]),
       head_tensor(tensors[3]), at<float>(saved)},
      {std::move(layout), scale, causal, at<float>(key_bias), score_term(tensors[4]),
       score_term(tensors[5]), dropout, at<std::uint64_t>(seed), current_stream(device), device}};
}

void backward(const Attention& op, const AttentionCall& call,
              const std::array<Strided, 4>& gradients, Address workspace, Address scores) {
  op.backward(call.shape, call.tensors,
              {head_tensor(gradients[0]), head_tensor(gradients[1]), head_tensor(gradients[2]),
               head_tensor(gradients[3]), at<float>(workspace), at<float>(scores)},
              call.options);
}

void multiply(const Attention& op, const Layout& layout, int dtype, int device,
              const std::array<Strided, 3>& tensors, bool sparse_result, bool transposed,
              std::int64_t batch, std::int64_t extent) {
  const auto operand = [&](std::size_t index) {
    return detail::BlockOperand{at<void>(tensors[index].first), tensors[index].second};
  };
  Stream stream = current_stream(device);
  const nb::gil_scoped_release released;
  detail::BlockOps::multiply(
      op, layout, static_cast<DType>(dtype),
      {operand(0), operand(1), operand(2), sparse_result, transposed, batch, extent}, device,
      stream);
}

void softmax(const Attention& op, const Layout& layout, int dtype, int device,
             const std::array<Address, 3>& tensors, const std::array<Strided, 3>& terms,
             std::int64_t batch, double scale) {
  Stream stream = current_stream(device);
  const nb::gil_scoped_release released;
  detail::BlockOps::softmax(op, layout, static_cast<DType>(dtype),
                            {at<void>(tensors[0]),
                             at<void>(tensors[1]),
                             at<void>(tensors[2]),
                             {score_term(terms[0]), score_term(terms[1]), score_term(terms[2])},
                             batch,
                             scale},
                            device, stream);
}

void make_layout(Layout* layout, Address blocks, int heads, int rows, int columns, int block_size) {
  new (layout) Layout({at<const std::uint8_t>(blocks), std::size_t{1} * heads * rows * columns},
                      heads, rows, columns, block_size);
}

}  // namespace

void bind_attention(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Layout>(module, "Layout").def("__init__", make_layout);
  nb::class_<AttentionCall>(module, "AttentionCall")
      .def("__init__", make_call, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
  nb::class_<Attention>(module, "Attention")
      .def(nb::init<>())
      .def(
          "forward",
          [](const Attention& op, const AttentionCall& call) {
            op.forward(call.shape, call.tensors, call.options);
          },
          WithoutGil())
      .def("backward", backward, WithoutGil())
      .def("multiply", multiply)
      .def("softmax", softmax);
}

}  // namespace opforge::python
