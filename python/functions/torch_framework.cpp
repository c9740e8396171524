#include "python/functions/torch_framework.hpp"

#include <algorithm>

namespace opforge::python {

using internal::room_for;
using internal::Size;
using internal::View;

static_assert(View::on_host == on_host && View::elsewhere == elsewhere);

View TorchFramework::view_of(nb::handle tensor, const char* name) {
  const Tensor read = Tensor::anywhere(tensor, {name});
  Shape room;
  const Geometry geometry = read.geometry(room);
  // They are copied, since another thread may reshape the tensor while the kernels are launched.
  const std::span sizes = room_for<Size>(geometry.sizes.size(), *this);
  const std::span strides = room_for<std::int64_t>(sizes.size(), *this);
  std::ranges::copy(geometry.sizes, sizes.begin());
  std::ranges::copy(geometry.strides, strides.begin());
  return {.handle = tensor.ptr(),
          .data = read.data,
          .sizes = sizes,
          .strides = strides,
          .element = read.element,
          .device = read.device,
          .contiguous = read.contiguous,
          .is_lazy = read.is_lazy};
}

View TorchFramework::allocate(internal::Sizes sizes, Element element, const View& like,
                              bool zeroed) {
  const std::span numbers = room_for<std::int64_t>(sizes.size(), *this);
  const std::span strides = room_for<std::int64_t>(sizes.size(), *this);
  std::int64_t stride = 1;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    numbers[axis] = sizes[axis].value();
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(numbers[axis], 1);
  }
  const nb::handle tensor = keep(new_tensor({numbers, strides}, element, like.device));
  if (zeroed) {
    tensor.attr("zero_")();
  }
  return {.handle = tensor.ptr(),
          .data = Tensor::of(tensor, {"a result"}).data,
          .sizes = sizes,
          .strides = strides,
          .element = element,
          .device = like.device};
}

View TorchFramework::copy(const View& view) {
  nb::list sizes;
  for (const Size& size : view.sizes) {
    sizes.append(size.value());
  }
  const nb::object whole = object_of(view.handle).attr("detach")().attr("expand")(sizes);
  const nb::object format = imported("torch").attr("contiguous_format");
  return view_of(keep(whole.attr("clone")(nb::arg("memory_format") = format)), "a copy");
}

void TorchFramework::copy_back(void* original, const View& copy) {
  object_of(original).attr("detach")().attr("copy_")(object_of(copy.handle));
}

void TorchFramework::mark_written(void* handle) {
  Version(object_of(handle)).bump();
}

void TorchFramework::run(const std::function<void()>& work) {
  const nb::gil_scoped_release released;
  work();
}

std::string TorchFramework::name_of(Element element) {
  return nb::str(torch_dtype(element)).c_str();
}

std::string TorchFramework::dtype_of(const View& view) {
  return nb::str(nb::object(object_of(view.handle).attr("dtype"))).c_str();
}

std::string TorchFramework::device_of(const View& view) {
  return nb::str(nb::object(object_of(view.handle).attr("device"))).c_str();
}

void TorchFramework::refuse_type(const std::string& message) {
  throw nb::type_error(message.c_str());
}

}  // namespace opforge::python
