#include "builder/tune/outputs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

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

}  // namespace

Outputs::~Outputs() {
  try {
    restore_all();
    driver().synchronize_stream(stand_.stream());
  } catch (const Error&) {
    return;  // A candidate has faulted, and the error that says so is on its way.
  }
}

void Outputs::add(const WrittenArray& array) {
  if (std::ranges::none_of(outputs_, [&](const Output& known) {
        return known.data == array.data && known.bytes == array.bytes;
      })) {
    restore_all();  // It may overlap another.
    Output output{array};
    output.original = stand_.allocate(output.bytes);
    stand_.copy(output.original->data(), output.data, output.bytes);
    outputs_.push_back(std::move(output));
  }
}

void Outputs::watch(const Artifact& kernel, const detail::TuningSubject::Invocation& invocation) {
  const auto arrays = written_arrays(kernel, invocation, plan_.scratch);
  if (!arrays && outputs_.empty()) {
    fail(ErrorCode::invalid_argument,
         "it has no output that trials could restore and compare. If it writes through a tensor "
         "map, a surface or an address, give it that array as a non-const pointer too.");
  }
  for (const WrittenArray& array : arrays.value_or(std::vector<WrittenArray>())) {
    add(array);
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
    Stand::finish(stand_.stream(), "the work before the tuning");
    const auto filled = subject.run_reference(names);
    Stand::finish(filled.stream, "the reference");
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
  const double tolerance = plan_.tolerance.value_or(usual);
  return stand_.compare({.encoding = encoding,
                         .data = output.data,
                         .count = output.bytes / encoding.bytes,
                         .expected = (output.expected ? output.expected : output.original)->data(),
                         .original = is_poisoned ? output.original->data() : nullptr,
                         .relative_error = tolerance,
                         .absolute_error = tolerance * output.typical_magnitude +
                                           (tolerance > 0 ? smallest_step_of(encoding) : 0)});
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
