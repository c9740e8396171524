#pragma once

#include <string>
#include <vector>

#include "opforge/detail/arguments.hpp"

namespace opforge::detail {

/// A kernel's parameter, a member of a struct, or a variable on the device.
struct Slot {
  /// Empty where it is not known.
  std::string name;
  /// Such as `const float*`.
  std::string type;
  std::uint32_t size = 0;
  /// Within its struct.
  std::uint32_t offset = 0;

  /// These are of the slot or, if it is a pointer or an array, of its elements. A pointer to
  /// `float4` has the scalar `f32` and the element size 16. Size and alignment are 0 for `void`.
  Scalar scalar = Scalar::any;
  std::uint32_t element_size = 0;
  std::uint32_t element_alignment = 0;
  bool is_pointer = false;
  bool is_const = false;

  /// For an array, its length; `members` is then the one element.
  std::uint32_t length = 0;
  /// For a struct whose layout is known.
  std::vector<Slot> members;
  /// For a parameter, where in it lie the pointers that the kernel may write through.
  std::vector<std::uint32_t> written_offsets;
  /// For a parameter that is a pointer: the kernel is known never to read through it.
  bool is_write_only = false;
};

/// Why a value does not suit a slot.
struct Misfit {
  /// The type is right, and the value is not.
  bool of_value = false;
  /// To follow the slot's name, as in "takes float*, and was given a pointer to float64". Empty if
  /// the value does suit.
  std::string reason;
};

}  // namespace opforge::detail
