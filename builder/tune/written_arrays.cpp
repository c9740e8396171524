#include "builder/tune/written_arrays.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "builder/runtime/conversion.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

using Array = detail::TuningSubject::Array;
using Invocation = detail::TuningSubject::Invocation;

/// Null if the argument is too short to hold one there.
const std::byte* pointer_in(detail::Arguments arguments, const Slots& parameters, std::size_t index,
                            std::size_t offset) {
  const std::byte* pointer = nullptr;
  const std::size_t size =
      arguments.types == nullptr ? parameters[index].size : arguments.types[index].size;
  if (offset + sizeof pointer <= size) {
    std::memcpy(static_cast<void*>(&pointer),
                static_cast<const std::byte*>(arguments.values[index]) + offset, sizeof pointer);
  }
  return pointer;
}

bool holds(const Array& array, const void* pointer) {
  return std::bit_cast<std::uintptr_t>(pointer) - std::bit_cast<std::uintptr_t>(array.data) <
         array.bytes;
}

/// The pointer at that offset, as far as the layout tells.
const Slot* pointer_at(const Slot& slot, std::size_t offset) {
  if (slot.length > 0) {
    const Slot& element = slot.members.at(0);
    return pointer_at(element, offset % element.size);
  }
  for (const Slot& member : slot.members) {
    if (offset - member.offset < member.size) {
      return pointer_at(member, offset - member.offset);
    }
  }
  return slot.is_pointer ? &slot : nullptr;
}

/// As `float* const*` is, and `float const**` is not.
bool is_table_of_outputs(std::string_view type) {
  return std::ranges::count(type, '*') > 1 && type.ends_with('*') &&
         !type.substr(0, type.find('*')).ends_with(" const");
}

/// How many of the arguments' words point into it.
int ways_to(const Array& array, const Slots& parameters, detail::Arguments arguments) {
  int ways = 0;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    for (std::size_t offset = 0; offset < parameters[index].size; offset += sizeof(void*)) {
      ways += holds(array, pointer_in(arguments, parameters, index, offset)) ? 1 : 0;
    }
  }
  return ways;
}

bool is_pointed_to(const Array& array, const Slots& parameters, detail::Arguments arguments) {
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (parameters[index].is_pointer && !parameters[index].is_const &&
        holds(array, pointer_in(arguments, parameters, index, 0))) {
      return true;
    }
  }
  return false;
}

/// Adds the array that the pointer at `offset` in a parameter reaches. False if it is no pointer to
/// an output.
bool add_reached(std::vector<WrittenArray>& found, const Slots& parameters, std::size_t index,
                 std::size_t offset, const Invocation& invocation, const Strings& scratch) {
  const detail::Arguments arguments = invocation.arguments;
  const std::vector<Array>& arrays = invocation.arrays;
  const Slot& parameter = parameters[index];
  const std::byte* pointer = pointer_in(arguments, parameters, index, offset);
  const Slot* slot = pointer_at(parameter, offset);
  if (pointer == nullptr || (slot != nullptr && slot->is_const)) {
    return slot != nullptr && !slot->is_const;
  }
  // Strided arrays may lie within one another, so one that starts there comes first.
  const auto array = std::ranges::max_element(arrays, {}, [&](const Array& each) {
    return std::tuple(holds(each, pointer), each.data == pointer, each.bytes);
  });
  if (array != arrays.end() && holds(*array, pointer)) {
    const bool is_typed = slot != nullptr && size_of(slot->scalar) > 0;
    const bool is_alone = parameter.is_pointer && ways_to(*array, parameters, arguments) == 1 &&
                          std::ranges::count_if(arrays, [&](const Array& other) {
                            return holds(other, array->data);
                          }) == 1;
    found.push_back(
        {.name = parameter.name.empty() ? parameter_text(parameters, index) : parameter.name,
         .data = static_cast<const std::byte*>(array->data),
         .bytes = array->bytes,
         .scalar = is_typed ? slot->scalar : array->scalar,
         .only_parameter = is_alone ? std::optional(index) : std::nullopt,
         .is_compared = std::ranges::count(scratch, parameter.name) == 0});
    return true;
  }
  if (slot != nullptr && (array == arrays.end() || array->data != pointer)) {
    fail(ErrorCode::invalid_argument,
         "the kernel may write through {}, which must be restored between trials, and its "
         "extent is not known. In Python, pass an array; in C++, list it in `outputs`. If the "
         "kernel only reads it, make it a pointer to const.",
         parameter_text(parameters, index));
  }
  return slot != nullptr;
}

}  // namespace

std::optional<std::vector<WrittenArray>> written_arrays(const Artifact& kernel,
                                                        const Invocation& invocation,
                                                        const Strings& scratch) {
  const Slots& parameters = kernel.parameters;
  const bool seems_idle = std::ranges::all_of(parameters, [](const Slot& each) {
    return each.written_offsets.empty() || (!each.is_pointer && each.members.empty());
  });
  std::vector<WrittenArray> found;
  bool has_output = false;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Slot& parameter = parameters[index];
    if (is_table_of_outputs(parameter.type)) {
      fail(ErrorCode::invalid_argument,
           "{} is a table of pointers, and what they point to cannot be restored between trials",
           parameter_text(parameters, index));
    }
    // Where the code does not show its outputs, the types must.
    const bool may_be_output = parameter.is_pointer && (kernel.writes_by_handle || seems_idle);
    for (const std::uint32_t offset :
         may_be_output ? std::vector<std::uint32_t>{0} : parameter.written_offsets) {
      has_output |= add_reached(found, parameters, index, offset, invocation, scratch);
    }
  }
  for (std::size_t number = 1; const Array& array : invocation.arrays) {
    // A pointer's own array has been seen to above, and may be scratch.
    if (array.is_output && array.bytes > 0 &&
        !is_pointed_to(array, parameters, invocation.arguments)) {
      has_output = true;
      found.push_back({.name = formatted("output {}", number),
                       .data = static_cast<const std::byte*>(array.data),
                       .bytes = array.bytes,
                       .scalar = array.scalar,
                       .is_compared = true});
    }
    ++number;
  }
  return has_output ? std::optional(found) : std::nullopt;
}

}  // namespace opforge::internal
