#include "python/torch_abi.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <string>

namespace opforge::python {

std::optional<TorchAbi> TorchAbi::find(nb::handle torch) {
  void* library = ::dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  bool complete = library != nullptr;
  const auto bind = [&]<typename Function>(Function*& function, const std::string& name) {
    function = complete
                   ? reinterpret_cast<Function*>(::dlsym(library, ("aoti_torch_" + name).c_str()))
                   : nullptr;
    complete = function != nullptr;
  };
  const auto constant = [&](const char* name) {
    std::int32_t (*function)() = nullptr;
    bind(function, name);
    return complete ? function() : 0;
  };
  TorchAbi abi;
  bind(abi.layout_, "get_layout");
  bind(abi.device_type_, "get_device_type");
  bind(abi.device_index_, "get_device_index");
  bind(abi.dtype_, "get_dtype");
  bind(abi.count_, "get_numel");
  bind(abi.rank_, "get_dim");
  bind(abi.sizes_, "get_sizes");
  bind(abi.contiguous_, "is_contiguous");
  bind(abi.data_, "get_data_ptr");
  abi.strided_ = constant("layout_strided");
  abi.cpu_ = constant("device_type_cpu");
  abi.cuda_ = constant("device_type_cuda");
  abi.dtypes_ = {constant("dtype_float32"), constant("dtype_float16"), constant("dtype_bfloat16"),
                 constant("dtype_int64"),   constant("dtype_int8"),    constant("dtype_uint8")};
  abi.types_ = {torch.attr("Tensor"), torch.attr("nn").attr("Parameter")};

  // An at::Tensor is one pointer, which Python shows as `_cdata`. Where it lies in the object is
  // not promised, so that is checked on a real tensor.
  const nb::object sample = torch.attr("empty")(0, nb::arg("device") = "cpu");
  const void* const* handle = abi.handle_of(sample);
  const bool as_expected =
      handle != nullptr && std::bit_cast<std::uintptr_t>(*handle) ==
                               nb::cast<std::uintptr_t>(nb::getattr(sample, "_cdata", nb::int_(0)));
  return complete && as_expected ? std::optional(std::move(abi)) : std::nullopt;
}

bool TorchAbi::read(Tensor& tensor) const {
  const void* handle = static_cast<const void*>(handle_of(tensor.object));
  std::int32_t layout = 0;
  std::int32_t type = 0;
  std::int32_t dtype = 0;
  if (handle == nullptr || layout_(handle, &layout) != 0 || layout != strided_ ||
      device_type_(handle, &type) != 0 || (type != cpu_ && type != cuda_) ||
      (type == cuda_ && device_index_(handle, &tensor.device) != 0) ||
      dtype_(handle, &dtype) != 0 || count_(handle, &tensor.count) != 0 ||
      contiguous_(handle, &tensor.contiguous) != 0 || data_(handle, &tensor.data) != 0) {
    return false;
  }
  tensor.element =
      static_cast<Tensor::Element>(std::ranges::find(dtypes_, dtype) - dtypes_.begin());
  return tensor.data != nullptr;
}

bool TorchAbi::read_shape(nb::handle object, Shape& shape) const {
  const void* handle = static_cast<const void*>(handle_of(object));
  std::int64_t rank = 0;
  std::int64_t* sizes = nullptr;
  if (handle == nullptr || rank_(handle, &rank) != 0 || sizes_(handle, &sizes) != 0) {
    return false;
  }
  shape.assign(sizes, sizes + rank);
  return true;
}

void TorchAbi::prefetch(nb::handle object, Tensor::Part part) const {
  const void* const* handle = handle_of(object);
  if (handle == nullptr) {
    return;
  }
  // The record takes three cache lines. Its third and fourth words point to its storage and to its
  // gradient's holder. Were that to change, nothing would break: any address may be prefetched.
  const auto* words = static_cast<const void* const*>(*handle);
  if (part == Tensor::Part::record) {
    for (const std::size_t word : {0, 8, 16}) {
      __builtin_prefetch(static_cast<const void*>(words + word));
    }
  } else {
    __builtin_prefetch(words[part == Tensor::Part::storage ? 2 : 3]);
  }
}

const void* const* TorchAbi::handle_of(nb::handle object) const {
  const nb::handle type = object.type();
  return type.is(types_[0]) || type.is(types_[1])
             ? reinterpret_cast<const void* const*>(object.ptr() + 1)
             : nullptr;
}

}  // namespace opforge::python
