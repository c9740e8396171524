#include "python/kernels/packer.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

namespace opforge::python {
namespace {

using detail::Access;
using detail::Scalar;
using detail::Slot;
using Trail = Packer::Trail;

[[noreturn]] void refuse_type(const Trail& trail, nb::handle value,
                              const std::string& advice = "") {
  refuse(trail, {.reason = "takes " + trail.slot.type + ", and was given " +
                           (value.is_none() ? "None" : nb::inst_name(value).c_str()) + advice});
}

[[noreturn]] void refuse_layout(const Trail& trail, const std::string& difference) {
  refuse(trail, {.reason = "takes " + trail.slot.type +
                           ", and was given a record whose fields lie otherwise: " + difference});
}

template <typename T>
void store(const Trail& trail, const T& value, std::byte* destination) {
  const detail::Misfit misfit = Access::convert(trail.slot, detail::type_of<T>(),
                                                static_cast<const void*>(&value), destination);
  if (!misfit.reason.empty()) [[unlikely]] {
    refuse(trail, misfit);
  }
}

void store_integer(const Trail& trail, nb::handle value, std::byte* destination) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (std::uint64_t large = 0; overflow == 0) {
    store(trail, number, destination);
  } else if (nb::try_cast(value, large, /*convert=*/false)) {
    store(trail, large, destination);
  } else if (trail.slot.scalar >= Scalar::f16) {
    store(trail, nb::cast<double>(nb::float_(value)), destination);
  } else {
    refuse(trail,
           {true, "takes " + trail.slot.type + ", and was given an integer of over 64 bits"});
  }
}

/// Whether it is one of ctypes' numbers or `c_void_p`, which hold theirs in `value`.
bool is_ctypes_scalar(nb::handle value) {
  return nb::hasattr(value, "_type_") && nb::hasattr(value, "value") &&
         !nb::hasattr(value, "_length_");
}

void store_number(const Trail& trail, nb::handle value, std::byte* destination) {
  if (PyLong_CheckExact(value.ptr())) {
    store_integer(trail, value, destination);
  } else if (PyFloat_Check(value.ptr())) {
    store(trail, PyFloat_AsDouble(value.ptr()), destination);
  } else if (PyIndex_Check(value.ptr()) != 0) {
    store_integer(trail, nb::int_(value), destination);
  } else if (is_ctypes_scalar(value)) {
    store_number(trail, value.attr("value"), destination);
  } else if (nb::hasattr(value, "as_integer_ratio")) {
    store(trail, nb::cast<double>(nb::float_(value)), destination);
  } else if (std::string_view(nb::inst_name(value).c_str()).starts_with("numpy.bool")) {
    store(trail, static_cast<bool>(nb::bool_(value)), destination);
  } else if (trail.slot.scalar == Scalar::u64 && is_texture(value)) {
    store_integer(trail, nb::int_(value.attr("ptr")), destination);
  } else {
    refuse_type(trail, value);
  }
}

void store_complex(const Trail& trail, nb::handle value, std::byte* destination) {
  if (!nb::hasattr(value, "imag")) {
    refuse_type(trail, value);
  }
  const std::array parts = {nb::cast<double>(value.attr("real")),
                            nb::cast<double>(value.attr("imag"))};
  const std::array narrow = {static_cast<float>(parts[0]), static_cast<float>(parts[1])};
  std::memcpy(
      destination,
      trail.slot.size == sizeof parts ? static_cast<const void*>(parts.data()) : narrow.data(),
      trail.slot.size);
}

/// Whether the kernel's code may write through this pointer.
bool is_written(const Trail& pointer) {
  const Trail* trail = &pointer;
  std::size_t offset = 0;
  for (; trail->outer != nullptr; trail = trail->outer) {
    offset += trail->outer->slot.length > 0 ? trail->index * trail->slot.size : trail->slot.offset;
  }
  return std::ranges::count(trail->slot.written_offsets, offset - offset % sizeof(void*)) > 0;
}

bool is_sequence(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

std::string names_of(const std::vector<Slot>& members) {
  std::string names;
  for (const Slot& member : members) {
    names += (names.empty() ? "" : ", ") + member.name;
  }
  return names;
}

}  // namespace

std::string Trail::text() const {
  if (outer == nullptr) {
    return slot.name.empty() ? "argument " + std::to_string(index + 1) : slot.name;
  }
  return outer->text() + (slot.name.empty() ? "[" + std::to_string(index) + "]" : "." + slot.name);
}

void refuse(const Trail& trail, const detail::Misfit& misfit) {
  const std::string name = trail.text();
  const std::string message =
      (name.starts_with("argument ") ? name : "'" + name + "'") + " " + misfit.reason;
  throw misfit.of_value ? nb::value_error(message.c_str()) : nb::type_error(message.c_str());
}

void Packer::pack(const Trail& trail, const Array& array, std::byte* destination) {
  const Slot& slot = trail.slot;
  if (!slot.is_pointer && slot.scalar != Scalar::any) {
    refuse(trail, {.reason = "takes " + slot.type + " by value, and was given an array"});
  }
  if (array.device == on_host) {
    refuse(trail, {true, "is on the CPU, and must be on a CUDA device"});
  }
  const detail::Misfit misfit =
      Access::convert(slot, array.type, static_cast<const void*>(&array.data), destination);
  if (!misfit.reason.empty()) {
    refuse(trail, misfit);
  }
  if (!array.contiguous && !strided_) {
    refuse(
        trail,
        {true, "is not contiguous. Make it so; or pass strided=True, if the kernel takes strides"});
  }
  if (array.is_lazy) {
    refuse(trail, {true, lazy_tensor_reason});
  }
  if (array.tensor.is_valid() && slot.is_pointer && !slot.is_const && is_written(trail)) {
    writable_.push_back(array.tensor);
  }
  if (listed_ != nullptr) {
    listed_->push_back(array);
  }
  if (device_ == infer_device) {
    device_ = array.device;
    first_ = &slot;
  } else if (array.device != device_) {
    std::string other = "the launch";
    if (first_ != nullptr) {
      other = first_->name.empty() ? "another argument" : "'" + first_->name + "'";
    }
    refuse(trail, {true, "is on cuda:" + std::to_string(array.device) + ", and " + other +
                             " is on cuda:" + std::to_string(device_)});
  }
}

void Packer::pack(const Trail& trail, nb::handle value, std::byte* destination) {
  const Slot& slot = trail.slot;
  if (slot.length > 0) {
    pack_elements(trail, value, destination);
  } else if (const auto array = reader_.read(value, slot.name.c_str())) {
    pack(trail, *array, destination);
  } else if (slot.is_pointer) {
    // A bare integer is far more often an argument out of place than an address.
    if (!value.is_none() && std::string_view(nb::inst_name(value).c_str()) != "ctypes.c_void_p") {
      refuse_type(trail, value, ". Pass an array, None or a ctypes.c_void_p");
    }
    const nb::object address = value.is_none() ? nb::none() : nb::object(value.attr("value"));
    store(trail, address.is_none() ? 0 : nb::cast<unsigned long long>(address), destination);
  } else if (slot.scalar == Scalar::c64 || slot.scalar == Scalar::c128) {
    store_complex(trail, value, destination);
  } else if (slot.scalar > Scalar::record && slot.scalar < Scalar::c64) {
    store_number(trail, value, destination);
  } else if (!pack_bytes(trail, value, destination)) {
    pack_members(trail, value, destination);
  }
}

/// False unless it is bytes, a ctypes structure, a NumPy record or their like.
bool Packer::pack_bytes(const Trail& trail, nb::handle value, std::byte* destination) {
  const nb::object view = nb::steal(PyMemoryView_FromObject(value.ptr()));
  if (!view.is_valid()) {
    PyErr_Clear();
    return false;
  }
  // A number of NumPy's or of ctypes' is a buffer too, and no struct.
  if (nb::cast<int>(view.attr("ndim")) == 0 && nb::len(nb::object(view.attr("format"))) <= 2 &&
      !nb::hasattr(value, "_fields_")) {
    return false;
  }
  const auto bytes = nb::cast<nb::bytes>(view.attr("tobytes")());
  if (bytes.size() != trail.slot.size) {
    refuse_type(
        trail, value,
        " of " + std::to_string(bytes.size()) + " bytes, not " + std::to_string(trail.slot.size));
  }
  if (const std::string difference = records_.difference(trail.slot, value); !difference.empty()) {
    refuse_layout(trail, difference);
  }
  std::memcpy(destination, bytes.data(), bytes.size());
  return true;
}

void Packer::pack_members(const Trail& trail, nb::handle value, std::byte* destination) {
  const std::vector<Slot>& members = trail.slot.members;
  // A struct with no members has one byte.
  if (members.empty() &&
      (trail.slot.size > 1 || !(is_sequence(value) || nb::isinstance<nb::dict>(value)))) {
    refuse_type(
        trail, value,
        ". Its layout is not known, so pass its " + std::to_string(trail.slot.size) + " bytes");
  }
  const bool by_key = nb::isinstance<nb::dict>(value);
  const bool by_place = is_sequence(value) && !nb::hasattr(value, "_fields");
  if ((by_key || by_place) && nb::len(value) != members.size()) {
    refuse_type(
        trail, value,
        " of " + std::to_string(nb::len(value)) + ". Its members are: " + names_of(members));
  }
  for (std::size_t index = 0; index < members.size(); ++index) {
    const Slot& member = members[index];
    const char* name = member.name.c_str();
    if (!by_place &&
        !(by_key ? nb::borrow<nb::dict>(value).contains(name) : nb::hasattr(value, name))) {
      refuse_type(trail, value,
                  " with no '" + member.name + "'. Its members are: " + names_of(members));
    }
    nb::object part = by_place ? nb::object(value[index]) : nb::object();
    if (!by_place) {
      part = by_key ? nb::object(value[name]) : nb::object(value.attr(name));
    }
    pack({member, index, &trail}, kept_.emplace_back(part), destination + member.offset);
  }
}

void Packer::pack_elements(const Trail& trail, nb::handle value, std::byte* destination) {
  const Slot& slot = trail.slot;
  const nb::object list = nb::hasattr(value, "tolist") ? value.attr("tolist")() : nb::borrow(value);
  if (!is_sequence(list)) {
    if (!pack_bytes(trail, value, destination)) {
      refuse_type(trail, value);
    }
    return;
  }
  // As in C++, the rest are zero.
  if (nb::len(list) > slot.length) {
    refuse(trail, {true, "takes " + slot.type + ", and was given " + std::to_string(nb::len(list)) +
                             " elements"});
  }
  const Slot& element = slot.members.front();
  // An array of records has become tuples, which go by place.
  if (!list.is(value) && !element.members.empty()) {
    if (const std::string difference = difference_in_order(element, value); !difference.empty()) {
      refuse_layout(trail, difference);
    }
  }
  for (std::size_t index = 0; index < std::min<std::size_t>(nb::len(list), slot.length); ++index) {
    pack({element, index, &trail}, kept_.emplace_back(list[index]),
         destination + index * element.size);
  }
}

}  // namespace opforge::python
