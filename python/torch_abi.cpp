#include "python/torch_abi.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <string>

namespace opforge::python {
namespace {

/// In a tensor's version, the count follows a virtual table and the counts of references.
constexpr std::size_t count_offset = 16;

/// PyTorch's objects do not start at a cache line, so the last byte may lie in one more.
void prefetch_bytes(const void* start, std::size_t size) {
  constexpr std::size_t cache_line = 64;
  const auto* bytes = static_cast<const std::byte*>(start);
  for (std::size_t offset = 0; offset < size; offset += cache_line) {
    __builtin_prefetch(bytes + offset);
  }
  __builtin_prefetch(bytes + size - 1);
}

template <typename Function>
bool look_up(void* library, const std::string& name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(library, name.c_str()));
  return function != nullptr;
}

}  // namespace

std::optional<TorchAbi> TorchAbi::find(nb::handle torch) {
  void* library = ::dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) {
    return std::nullopt;
  }
  TorchAbi abi;
  abi.bind_c_functions(library);
  abi.bind_cpp_functions(library);
  abi.types_ = {torch.attr("Tensor"), torch.attr("nn").attr("Parameter")};

  // An at::Tensor is one pointer, which Python shows as `_cdata`. Where it lies in the object is
  // not promised, and older releases have a flag before it, so it is looked for in a real tensor.
  const nb::object sample = torch.attr("empty")(0, nb::arg("device") = "cpu");
  const auto record = nb::cast<std::uintptr_t>(nb::getattr(sample, "_cdata", nb::int_(0)));
  for (const std::size_t word : {0, 1}) {
    abi.handle_word_ = word;
    const void* const* handle = abi.handle_of(sample);
    if (handle != nullptr && record != 0 && std::bit_cast<std::uintptr_t>(*handle) == record) {
      // In inference mode a new tensor would have no version.
      const nb::object outside_inference = torch.attr("inference_mode")(false);
      outside_inference.attr("__enter__")();
      abi.locate_counters(torch);
      outside_inference.attr("__exit__")(nb::none(), nb::none(), nb::none());
      return abi;
    }
  }
  return std::nullopt;
}

void TorchAbi::bind_c_functions(void* library) {
  can_read_ = true;
  const auto bind = [&](auto*& function, const std::string& name) {
    can_read_ &= look_up(library, "aoti_torch_" + name, function);
  };
  const auto constant = [&](const char* name) {
    std::int32_t (*function)() = nullptr;
    bind(function, name);
    return function != nullptr ? function() : 0;
  };
  bind(layout_, "get_layout");
  bind(device_type_, "get_device_type");
  bind(device_index_, "get_device_index");
  bind(dtype_, "get_dtype");
  bind(count_, "get_numel");
  bind(rank_, "get_dim");
  bind(sizes_, "get_sizes");
  bind(strides_, "get_strides");
  bind(contiguous_, "is_contiguous");
  bind(data_, "get_data_ptr");
  strided_ = constant("layout_strided");
  cpu_ = constant("device_type_cpu");
  cuda_ = constant("device_type_cuda");
  dtypes_ = {constant("dtype_float32"), constant("dtype_float16"), constant("dtype_bfloat16"),
             constant("dtype_int64"),   constant("dtype_int8"),    constant("dtype_uint8"),
             constant("dtype_int32")};
}

// Each name spells out that the function takes a `const at::Tensor&`.
void TorchAbi::bind_cpp_functions(void* library) {
  has_cpp_functions_ = look_up(library, "_ZN2at6native6is_negERKNS_6TensorE", is_neg_) &&
                       look_up(library, "_ZN2at6native7is_conjERKNS_6TensorE", is_conj_);
}

// Raising thousands of versions through their tensors would read each tensor's record a second
// time. So the counters are found, in real tensors: `detach()` shares the version, and `data` does
// not.
void TorchAbi::locate_counters(nb::handle torch) {
  const nb::object sample = torch.attr("empty")(1, nb::arg("device") = "cpu");
  const nb::object sharing = sample.attr("detach")();
  const nb::object apart = sample.attr("data");
  const auto word_of = [&](nb::handle object, std::size_t word) {
    const void* const* handle = handle_of(object);
    return handle != nullptr ? static_cast<std::byte* const*>(*handle)[word] : nullptr;
  };
  for (const std::size_t word : {5, 6}) {
    const std::byte* version = word_of(sample, word);
    if (version == nullptr || version != word_of(sharing, word) ||
        version == word_of(apart, word)) {
      continue;
    }
    bool follows = true;
    for (std::uint32_t writes = 1; writes <= 2; ++writes) {
      torch.attr("autograd").attr("graph").attr("increment_version")(sample);
      follows &= writes == *reinterpret_cast<const std::uint32_t*>(version + count_offset);
    }
    version_word_ = follows ? word : 0;
    return;
  }
}

bool TorchAbi::read(Tensor& tensor) const {
  const void* handle = static_cast<const void*>(handle_of(tensor.object));
  std::int32_t layout = 0;
  std::int32_t type = 0;
  std::int32_t dtype = 0;
  if (!can_read_ || handle == nullptr || layout_(handle, &layout) != 0 || layout != strided_ ||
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

bool TorchAbi::read_geometry(nb::handle object, Geometry& geometry) const {
  const void* handle = static_cast<const void*>(handle_of(object));
  std::int64_t rank = 0;
  std::int64_t* sizes = nullptr;
  std::int64_t* strides = nullptr;
  if (!can_read_ || handle == nullptr || rank_(handle, &rank) != 0 || sizes_(handle, &sizes) != 0 ||
      strides_(handle, &strides) != 0) {
    return false;
  }
  geometry = {{sizes, sizes + rank}, {strides, strides + rank}};
  return true;
}

bool TorchAbi::read_bits(Tensor& tensor) const {
  const void* handle = static_cast<const void*>(handle_of(tensor.object));
  if (!has_cpp_functions_ || handle == nullptr) {
    return false;
  }
  tensor.is_lazy =
      is_neg_(handle) || (tensor.element == Tensor::Element::other && is_conj_(handle));
  return true;
}

bool TorchAbi::find_counter(nb::handle object, std::uint32_t*& counter) const {
  const void* const* handle = handle_of(object);
  if (version_word_ == 0 || handle == nullptr) {
    return false;
  }
  std::byte* version = static_cast<std::byte* const*>(*handle)[version_word_];
  counter = version != nullptr ? reinterpret_cast<std::uint32_t*>(version + count_offset) : nullptr;
  return true;
}

void TorchAbi::prefetch(nb::handle object, Tensor::Part part) const {
  const void* const* handle = handle_of(object);
  if (handle == nullptr) {
    return;
  }
  // A record's third and fourth words point to its storage and to its gradient's holder. Were that
  // or their sizes to change, nothing would break: any address may be prefetched.
  const auto* words = static_cast<const void* const*>(*handle);
  switch (part) {
    case Tensor::Part::record:
      prefetch_bytes(*handle, 176);
      break;
    case Tensor::Part::storage:
      prefetch_bytes(words[2], 64);
      break;
    case Tensor::Part::autograd:
      prefetch_bytes(words[3], 48);
      break;
  }
}

const void* const* TorchAbi::handle_of(nb::handle object) const {
  const nb::handle type = object.type();
  return type.is(types_[0]) || type.is(types_[1])
             ? reinterpret_cast<const void* const*>(object.ptr() + 1) + handle_word_
             : nullptr;
}

}  // namespace opforge::python
