#include "builder/tune/outputs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "builder/runtime/conversion.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

using Array = detail::TuningSubject::Array;

struct Precision {
  tune::Encoding encoding;
  /// A few roundings of a narrow type, and for a wide one what another order of a long sum does.
  double tolerance = 0;
};

Precision precision_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::f64:
    case Scalar::c128:
      return {{8, 11, 52}, 1e-10};
    case Scalar::f32:
    case Scalar::c64:
      return {{4, 8, 23}, 1e-4};
    case Scalar::f16:
      return {{2, 5, 10}, 0x1p-8};
    case Scalar::bf16:
      return {{2, 8, 7}, 0x1p-5};
    case Scalar::e4m3:
      return {{1, 4, 3}, 0x1p-3};
    case Scalar::e5m2:
      return {{1, 5, 2}, 0x1p-2};
    default:
      return {{static_cast<int>(std::max(size_of(scalar), 1U)), 0, 0}};
  }
}

double smallest_step_of(const tune::Encoding& encoding) {
  return std::ldexp(1.0, 2 - (1 << encoding.exponent_bits) / 2 - encoding.fraction_bits);
}

/// The lower quartile of those that are finite and not 0. Unlike a mean, it does not rise with a
/// mask of huge numbers, which would hide every error.
double typical_magnitude_of(std::vector<double> numbers) {
  std::erase_if(numbers, [](double number) { return number == 0 || !std::isfinite(number); });
  std::ranges::sort(numbers, {}, [](double number) { return std::abs(number); });
  return numbers.empty() ? 0 : std::abs(numbers[numbers.size() / 4]);
}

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

bool is_reached_once(const Array& array, std::span<const Array> arrays, const Slots& parameters,
                     detail::Arguments arguments) {
  int ways = 0;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    for (std::size_t offset = 0; offset < parameters[index].size; offset += sizeof(void*)) {
      ways += holds(array, pointer_in(arguments, parameters, index, offset)) ? 1 : 0;
    }
  }
  return ways == 1 && std::ranges::count_if(arrays, [&](const Array& other) {
                        return holds(other, array.data);
                      }) == 1;
}

}  // namespace

Outputs::~Outputs() {
  try {
    restore_all();
    driver().synchronize_stream(stand_.stream());
  } catch (const Error&) {
    return;  // A candidate has faulted, and the error that says so is on its way.
  }
}

void Outputs::add(Output output) {
  if (std::ranges::none_of(outputs_, [&](const Output& known) {
        return known.data == output.data && known.bytes == output.bytes;
      })) {
    restore_all();  // It may overlap another.
    output.original = stand_.allocate(output.bytes);
    stand_.copy(output.original->data(), output.data, output.bytes);
    outputs_.push_back(std::move(output));
  }
}

void Outputs::watch(const Slots& parameters, detail::Arguments arguments,
                    std::span<const Array> arrays) {
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Slot& parameter = parameters[index];
    if (is_table_of_outputs(parameter.type)) {
      fail(ErrorCode::invalid_argument,
           "{} is a table of pointers, and what they point to cannot be restored between trials",
           parameter_text(parameters, index));
    }
    for (const std::uint32_t offset : parameter.written_offsets) {
      const std::byte* pointer = pointer_in(arguments, parameters, index, offset);
      const Slot* slot = pointer_at(parameter, offset);
      if (pointer == nullptr || (slot != nullptr && slot->is_const)) {
        continue;
      }
      const auto array = std::ranges::max_element(arrays, {}, [&](const Array& each) {
        return each.data == pointer || holds(each, pointer) ? each.bytes + 1 : 0;
      });
      if (array != arrays.end() && holds(*array, pointer)) {
        const bool is_typed = slot != nullptr && size_of(slot->scalar) > 0;
        const bool is_alone =
            parameter.is_pointer && is_reached_once(*array, arrays, parameters, arguments);
        add({.name = parameter.name.empty() ? parameter_text(parameters, index) : parameter.name,
             .data = static_cast<const std::byte*>(array->data),
             .bytes = array->bytes,
             .scalar = is_typed ? slot->scalar : array->scalar,
             .only_parameter = is_alone ? std::optional(index) : std::nullopt,
             .is_compared = std::ranges::count(plan_.scratch, parameter.name) == 0});
      } else if (slot != nullptr && (array == arrays.end() || array->data != pointer)) {
        fail(ErrorCode::invalid_argument,
             "the kernel may write through {}, which must be restored between trials, and its "
             "extent is not known. In Python, pass an array; in C++, list it in `outputs`. If the "
             "kernel only reads it, make it a pointer to const.",
             parameter_text(parameters, index));
      }
    }
  }
}

void Outputs::watch(std::span<const Variables::Region> variables) {
  for (const auto& [address, size] : variables) {
    add({.data = std::bit_cast<const std::byte*>(address), .bytes = size});
  }
}

void Outputs::restore(Output& output) {
  if (output.is_changed) {
    stand_.copy(output.data, output.original->data(), output.bytes);
  }
  output.is_changed = false;
}

void Outputs::restore_all() {
  for (Output& output : outputs_) {
    restore(output);
  }
}

void Outputs::prepare(const Slots& parameters) {
  for (Output& output : outputs_) {
    if (!output.is_write_only(parameters)) {
      restore(output);
    }
    output.is_changed = true;
  }
}

void Outputs::run_afresh(const std::function<bool(const Output&)>& is_poisoned,
                         const std::function<void()>& run) {
  for (Output& output : outputs_) {
    if (is_poisoned && is_poisoned(output)) {
      stand_.fill(output.data, tune::poison, output.bytes);
    } else {
      restore(output);
    }
    output.is_changed = true;
  }
  run();
}

void Outputs::expect_present(Output& output) {
  const tune::Encoding encoding = precision_of(output.scalar).encoding;
  if (!output.expected) {
    output.expected = stand_.allocate(output.bytes);
  }
  stand_.copy(output.expected->data(), output.data, output.bytes);
  output.typical_magnitude =
      typical_magnitude_of(stand_.sample(output.data, output.bytes / encoding.bytes, encoding));
}

void Outputs::ask_reference(detail::TuningSubject& subject) {
  Strings names;
  for (const Output& output : outputs_) {
    if (output.is_compared) {
      names.push_back(output.name);
    }
  }
  run_afresh({}, [&] {
    stand_.finish(stand_.stream(), "the work before the tuning");
    const auto filled = subject.run_reference(names);
    stand_.finish(filled.stream, "the reference");
    names = filled.names;
  });
  for (Output& output : outputs_) {
    if (output.is_compared && std::ranges::count(names, output.name) > 0) {
      output.is_from_reference = true;
      expect_present(output);
    }
  }
}

tune::Verdict Outputs::compare(const Output& output, bool is_poisoned) {
  const auto [encoding, usual] = precision_of(output.scalar);
  const double tolerance = plan_.tolerance > 0 ? plan_.tolerance : usual;
  return stand_.compare(
      {.encoding = encoding,
       .data = output.data,
       .count = output.bytes / encoding.bytes,
       .expected = (output.expected ? output.expected : output.original)->data(),
       .original = is_poisoned ? output.original->data() : nullptr,
       .relative_error = tolerance,
       .absolute_error = tolerance * output.typical_magnitude + smallest_step_of(encoding)});
}

std::string Outputs::complaint(const Output& output, const tune::Verdict& verdict) {
  if (verdict.wrong == 0) {
    return verdict.unwritten <= output.unwritten.value_or(0)
               ? ""
               : formatted("it leaves {} elements of '{}' unwritten, and the default {}",
                           verdict.unwritten, output.name, output.unwritten.value_or(0));
  }
  const tune::Encoding encoding = precision_of(output.scalar).encoding;
  const std::size_t offset = (verdict.place - 1) * encoding.bytes;
  std::uint64_t bits = tune::poison * 0x0101010101010101ULL;
  const std::uint64_t poisoned = bits;
  stand_.copy(&bits, output.data + offset, encoding.bytes);
  const double found = stand_.sample(output.data + offset, 1, encoding)[0];
  const std::byte* expected = (output.expected ? output.expected : output.original)->data();
  return formatted(
      "{} elements of '{}' differ from the {}'s: element {} is {}, and should be {:.9g}",
      verdict.wrong, output.name, output.is_from_reference ? "reference" : "default",
      verdict.place - 1, bits == poisoned ? "unwritten" : formatted("{:.9g}", found),
      stand_.sample(expected + offset, 1, encoding)[0]);
}

std::string Outputs::set_standard(const Slots& parameters, const std::function<void()>& run) {
  run_afresh({}, run);
  for (Output& output : outputs_) {
    if (output.is_from_reference) {
      if (std::string text = complaint(output, compare(output, false)); !text.empty()) {
        return text;
      }
    } else if (output.is_compared) {
      expect_present(output);
    }
  }
  // An output may hold the right results already, such as those of the last call.
  const auto is_poisoned = [&](const Output& output) {
    return output.is_compared && output.is_write_only(parameters);
  };
  run_afresh(is_poisoned, run);
  for (Output& output : outputs_) {
    if (is_poisoned(output)) {
      const tune::Verdict verdict = compare(output, true);
      output.unwritten = verdict.wrong == 0 ? std::optional(verdict.unwritten) : std::nullopt;
    }
  }
  has_standard_ = true;
  return "";
}

std::string Outputs::judge(const Slots& parameters, const std::function<void()>& run,
                           detail::TuningSubject& subject) {
  if (subject.has_reference() && !std::exchange(has_asked_reference_, true)) {
    ask_reference(subject);
  }
  if (!has_standard_) {
    return set_standard(parameters, run);
  }
  const auto is_poisoned = [&](const Output& output) {
    return output.unwritten && output.is_write_only(parameters);
  };
  run_afresh(is_poisoned, run);
  for (const Output& output : outputs_) {
    if (std::string text =
            output.is_compared ? complaint(output, compare(output, is_poisoned(output))) : "";
        !text.empty()) {
      return text;
    }
  }
  return "";
}

}  // namespace opforge::internal
