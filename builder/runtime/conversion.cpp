#include "builder/runtime/conversion.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/format.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

/// It holds every 64-bit integer exactly, signed or not.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

bool is_integer(Scalar scalar) {
  return scalar >= Scalar::boolean && scalar <= Scalar::u64;
}

bool is_real(Scalar scalar) {
  return scalar >= Scalar::f16 && scalar <= Scalar::f64;
}

bool is_signed(Scalar scalar) {
  return scalar >= Scalar::character && scalar <= Scalar::i64;
}

/// C++ has no such type, so a caller holds it in a struct or an integer of its own.
bool is_exotic(Scalar scalar) {
  return scalar == Scalar::f16 || scalar == Scalar::bf16 || scalar >= Scalar::c64;
}

template <typename T>
T load(const void* value) {
  T result;
  std::memcpy(&result, value, sizeof result);
  return result;
}

/// Of an integer, a float or a double.
Number number_at(const void* value, Scalar scalar) {
  if (!is_integer(scalar)) {
    return scalar == Scalar::f32 ? load<float>(value) : load<double>(value);
  }
  std::uint64_t bits = 0;
  std::memcpy(&bits, value, size_of(scalar));
  const int unused = 64 - 8 * static_cast<int>(size_of(scalar));
  return is_signed(scalar)
             ? static_cast<Number>(static_cast<std::int64_t>(bits << unused) >> unused)
             : static_cast<Number>(bits);
}

/// Rounds to nearest even, into 16 bits of which `fraction` follow the point.
std::uint16_t narrow_bits(double value, int fraction) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const int infinity = 0x7fff >> fraction << fraction;
  if (!std::isfinite(value)) {
    return std::isnan(value) ? 0x7fff : sign | infinity;
  }
  const int least = 2 - (1 << (14 - fraction));
  const int exponent = std::max(value == 0 ? least : std::ilogb(value), least);
  // With its leading 1, which adds itself to the exponent; so does a carry.
  const auto digits =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction - exponent)));
  return sign | std::min(((exponent - least) << fraction) + digits, infinity);
}

Misfit wrong_type(const Slot& slot, const ArgumentType& given) {
  const std::string element = given.scalar == Scalar::record
                                  ? formatted("a struct of {} bytes", given.element_size)
                                  : std::string(name_of(given.scalar));
  const bool by_size = slot.scalar == Scalar::record && slot.is_pointer == given.is_pointer;
  return {.reason = formatted("takes {}{}, and was given {}{}", slot.type,
                              by_size ? formatted(" ({} bytes)", slot.element_size) : "",
                              given.is_pointer ? "an array of " : "", element)};
}

Misfit out_of_range(const Slot& slot, Number number, bool is_whole) {
  return {.of_value = true,
          .reason = is_whole ? formatted("takes {}, which cannot hold {:.0f}", slot.type, number)
                             : formatted("takes {}, which cannot hold {:g}", slot.type, number)};
}

Misfit convert_pointer(const Slot& slot, const ArgumentType& given, const void* value,
                       void* destination) {
  if (!given.may_be_address && !(given.is_pointer && holds_elements_of(slot, given))) {
    return wrong_type(slot, given);
  }
  if (given.is_const && !slot.is_const) {
    return {.reason = formatted("takes {}, and was given an array that is read-only", slot.type)};
  }
  const auto address = load<std::uintptr_t>(value);
  if (slot.element_alignment > 1 && (address & (slot.element_alignment - 1)) != 0) {
    return {.of_value = true,
            .reason = formatted("takes {}, and was given an address that is not a multiple of {}",
                                slot.type, slot.element_alignment)};
  }
  std::memcpy(destination, &address, sizeof address);
  return {};
}

Misfit store_integer(const Slot& slot, Number number, void* destination) {
  const int bits = slot.scalar == Scalar::boolean ? 1 : 8 * static_cast<int>(slot.size);
  const Number span = 2 * static_cast<Number>(std::uint64_t{1} << (bits - 1));
  const Number least = is_signed(slot.scalar) ? -span / 2 : 0;
  if (number < least || number >= least + span) {
    return out_of_range(slot, number, true);
  }
  const auto pattern = number < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(number))
                                  : static_cast<std::uint64_t>(number);
  std::memcpy(destination, &pattern, slot.size);
  return {};
}

Misfit store_real(const Slot& slot, double number, void* destination) {
  bool overflows = false;
  if (slot.scalar == Scalar::f64) {
    std::memcpy(destination, &number, sizeof number);
  } else if (slot.scalar == Scalar::f32) {
    const auto single = static_cast<float>(number);
    overflows = std::isinf(single);
    std::memcpy(destination, &single, sizeof single);
  } else {
    const int fraction = slot.scalar == Scalar::f16 ? 10 : 7;
    const std::uint16_t bits = narrow_bits(number, fraction);
    overflows = (bits & 0x7fff) == 0x7fff >> fraction << fraction;
    std::memcpy(destination, &bits, sizeof bits);
  }
  return overflows && std::isfinite(number) ? out_of_range(slot, number, false) : Misfit{};
}

}  // namespace

bool holds_elements_of(const Slot& slot, const ArgumentType& given) {
  const Scalar wanted = slot.scalar;
  const Scalar held = given.scalar;
  if (wanted == held && wanted != Scalar::record) {
    return true;
  }
  if (wanted == Scalar::any || held == Scalar::any) {
    return true;
  }
  if (held == Scalar::record) {
    const bool is_compound =
        wanted == Scalar::record || is_exotic(wanted) || slot.element_size > size_of(wanted);
    return is_compound && (given.element_size == slot.element_size || given.element_size == 0 ||
                           slot.element_size == 0);
  }
  // No dtype says "struct", so those are held in arrays of whatever is convenient.
  if (wanted == Scalar::record) {
    return slot.element_size % given.element_size == 0;
  }
  if (held == Scalar::c64 || held == Scalar::c128) {
    return slot.element_size == size_of(held) &&
           wanted == (held == Scalar::c64 ? Scalar::f32 : Scalar::f64);
  }
  if (size_of(wanted) != size_of(held) || !is_integer(held)) {
    return false;
  }
  if (is_exotic(wanted)) {
    return held == Scalar::u8 || held == Scalar::u16;
  }
  // PyTorch has few operations for wide unsigned types, so signed ones commonly stand for them.
  return is_integer(wanted) &&
         (size_of(held) > 1 || wanted == Scalar::character || held == Scalar::character ||
          (wanted == Scalar::u8 && held == Scalar::boolean));
}

Misfit convert(const Slot& slot, const ArgumentType& given, const void* value, void* destination) {
  if (slot.is_pointer) {
    return convert_pointer(slot, given, value, destination);
  }
  const bool same =
      given.scalar == slot.scalar || (given.scalar == Scalar::record && is_exotic(slot.scalar));
  if (given.size == slot.size && (slot.scalar == Scalar::any || (same && !given.is_pointer))) {
    if (destination != nullptr) {
      std::memcpy(destination, value, slot.size);
    }
    return {};
  }
  const bool is_whole = !given.is_pointer && is_integer(given.scalar);
  const bool is_fraction =
      !given.is_pointer && (given.scalar == Scalar::f32 || given.scalar == Scalar::f64);
  if (is_whole && is_integer(slot.scalar)) {
    return store_integer(slot, number_at(value, given.scalar), destination);
  }
  if ((is_whole || is_fraction) && is_real(slot.scalar)) {
    return store_real(slot, static_cast<double>(number_at(value, given.scalar)), destination);
  }
  return wrong_type(slot, given);
}

std::string parameter_text(const Slots& parameters, std::size_t index) {
  return index < parameters.size() && !parameters[index].name.empty()
             ? formatted("'{}'", parameters[index].name)
             : formatted("argument {}", index + 1);
}

std::string parameters_text(const Slots& parameters) {
  Strings pieces;
  for (const Slot& parameter : parameters) {
    pieces.emplace_back(trim(parameter.type + " " + parameter.name));
  }
  return formatted("({})", join(pieces, ", "));
}

}  // namespace opforge::internal
