#include "builder/compile/kernel_facts.hpp"

#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// The size of a declaration such as `.param .u64 .ptr p` or `.param .align 8 .b8 p[24]`.
std::uint32_t size_of_parameter(std::string_view declaration) {
  for (const std::string_view word : split(declaration, whitespace)) {
    const bool typed = word.size() > 2 && word[0] == '.';
    if (const auto bits = typed ? parse_integer(word.substr(2)) : std::nullopt) {
      return static_cast<std::uint32_t>(*bits / 8 * integer_after(declaration, "[").value_or(1));
    }
  }
  fail(ErrorCode::compile_failed, "cannot tell the size of the parameter {}", quote(declaration));
}

/// The number that stands just before `label`, as in `16 bytes spill stores`.
int number_before(std::string_view text, std::string_view label) {
  const auto before = text.substr(0, text.find(label));
  return static_cast<int>(parse_integer(before.substr(before.rfind(' ') + 1)).value_or(0));
}

}  // namespace

void read_signature(std::string_view ptx, Artifact& artifact) {
  const std::string opening = formatted(".entry {}(", artifact.symbol);
  const auto start = ptx.find(opening);
  if (start == std::string_view::npos) {
    fail(ErrorCode::compile_failed, "the entry is not a __global__ function");
  }
  ptx.remove_prefix(start + opening.size());
  const auto end = ptx.find(')');
  for (const auto& declaration : split(trim(ptx.substr(0, end)), ",")) {
    artifact.parameter_sizes.push_back(size_of_parameter(declaration));
  }
  for (const auto& directive : split(ptx.substr(end, ptx.find('{') - end), "\n")) {
    if (trim(directive).starts_with(".maxntid")) {
      artifact.max_threads = 1;
      for (const auto& word : split(directive, " \t,")) {
        artifact.max_threads *= static_cast<int>(parse_integer(word).value_or(1));
      }
    }
  }
}

void read_resources(std::string_view log, Artifact& artifact) {
  const auto start = log.find(formatted("Function properties for {}\n", artifact.symbol));
  if (start == std::string_view::npos) {
    return;
  }
  log.remove_prefix(start);
  artifact.stack_bytes = number_before(log, " bytes stack frame");
  artifact.spill_bytes = number_before(log, " bytes spill stores");
  artifact.registers = number_before(log, " registers");
}

}  // namespace opforge::internal
