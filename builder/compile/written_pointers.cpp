#include "builder/compile/written_pointers.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr std::uint32_t pointer_size = 8;

struct Instruction {
  std::string opcode;
  /// The names and numbers in its first operand, and in the others.
  Strings first;
  Strings rest;

  [[nodiscard]] bool is_one_of(std::string_view names) const {
    return names.find(formatted(" {} ", opcode.substr(0, opcode.find('.')))) != std::string::npos;
  }
  /// Its result may be an address that is worked out from its other operands.
  [[nodiscard]] bool computes() const {
    return is_one_of(" mov cvta cvt add addc sub subc mad madc mul selp and or xor not shl shr ");
  }
  [[nodiscard]] bool only_reads() const {
    return is_one_of(" ld ldu prefetch prefetchu setp isspacep ") ||
           opcode.starts_with("cp.async.c");
  }
};

std::vector<Instruction> instructions_of(std::string_view ptx, const std::string& symbol) {
  ptx.remove_prefix(ptx.find('{', ptx.find(formatted(".entry {}(", symbol))));
  std::string code;
  int depth = 0;
  for (const std::string& whole : split(ptx, "\n")) {
    const std::string_view line = trim(std::string_view(whole).substr(0, whole.find("//")));
    depth += static_cast<int>(std::ranges::count(line, '{') - std::ranges::count(line, '}'));
    code.append(line.starts_with(".loc") || line.ends_with(':') ? "" : line).push_back(' ');
    if (depth == 0) {
      break;
    }
  }
  std::vector<Instruction> instructions;
  for (const std::string& statement : split(code, ";")) {
    std::string_view text = trim(statement, " \t{}");
    if (text.starts_with('@')) {
      text = trim(text.substr(std::min(text.size(), text.find_first_of(" \t"))));
    }
    const std::string_view opcode = text.substr(0, text.find_first_of(" \t"));
    text = trim(text.substr(opcode.size()));
    const std::size_t comma = std::min(text.size(), text.find(text.starts_with('{') ? '}' : ','));
    constexpr std::string_view separators = " \t,[]{}()+|";
    instructions.push_back({std::string(opcode), split(text.substr(0, comma), separators),
                            split(text.substr(comma), separators)});
  }
  return instructions;
}

enum class Use : std::uint8_t { read, write };

/// Those that the instruction may use so as an address. One that is stored, or passed to a
/// function, may be used in any way later.
Strings addresses_in(const Instruction& instruction, Use use) {
  if (use == Use::write && instruction.only_reads()) {
    return {};
  }
  Strings operands = instruction.rest;
  if (use == Use::write || !instruction.is_one_of(" ld ldu st ")) {
    operands.insert(operands.end(), instruction.first.begin(), instruction.first.end());
  }
  return instruction.is_one_of(" setp isspacep ") ? Strings() : operands;
}

/// The registers, and other names, from which an address that is used so may come.
std::set<std::string> sources_of(const std::vector<Instruction>& instructions, Use use) {
  std::multimap<std::string, std::string> made_from;
  Strings pending;
  for (const Instruction& each : instructions) {
    if (each.computes()) {
      for (const std::string& result : each.first) {
        for (const std::string& operand : each.rest) {
          made_from.emplace(result, operand);
        }
      }
    } else {
      std::ranges::move(addresses_in(each, use), std::back_inserter(pending));
    }
  }
  std::set<std::string> found;
  while (!pending.empty()) {
    const auto [name, is_new] = found.insert(pending.back());
    pending.pop_back();
    const auto [first, last] = made_from.equal_range(*name);
    for (auto source = first; is_new && source != last; ++source) {
      pending.push_back(source->second);
    }
  }
  return found;
}

}  // namespace

void read_writes(std::string_view ptx, Artifact& artifact) {
  const std::vector<Instruction> instructions = instructions_of(ptx, artifact.symbol);
  const std::set<std::string> written = sources_of(instructions, Use::write);
  const std::set<std::string> read = sources_of(instructions, Use::read);
  // As in `cp.async.bulk.tensor.2d.global.shared::cta`, which names its destination first.
  artifact.writes_by_handle = std::ranges::any_of(instructions, [](const Instruction& each) {
    return each.is_one_of(" sust sured ") ||
           (each.opcode.find(".bulk.tensor.") != std::string::npos &&
            each.opcode.find(".global.shared") != std::string::npos);
  });
  const auto is_written = [&](const std::string& name) { return written.contains(name); };
  const auto is_read = [&](const std::string& name) { return read.contains(name); };
  for (std::size_t index = 0; index < artifact.parameters.size(); ++index) {
    Slot& parameter = artifact.parameters[index];
    const std::string name = formatted("{}_param_{}", artifact.symbol, index);
    std::set<std::uint32_t> offsets;
    const auto add = [&](std::uint32_t begin, std::uint32_t end) {
      for (begin -= begin % pointer_size; begin < end; begin += pointer_size) {
        offsets.insert(begin);
      }
    };
    bool may_read = false;
    for (const Instruction& each : instructions) {
      if (std::ranges::count(each.rest, name) == 0) {
        continue;
      }
      const bool is_load = each.opcode.starts_with("ld.param");
      may_read |= !is_load || std::ranges::any_of(each.first, is_read);
      if (!is_load) {
        add(0, parameter.size);  // The kernel has the parameter's own address.
      } else if (std::ranges::any_of(each.first, is_written)) {
        const auto offset = static_cast<std::uint32_t>(parse_integer(each.rest.back()).value_or(0));
        const bool is_pair = each.first.size() > 1 && each.opcode.ends_with("64");
        add(offset, offset + (is_pair ? 2 * pointer_size : 1));
      }
    }
    parameter.written_offsets.assign(offsets.begin(), offsets.end());
    parameter.is_write_only = parameter.is_pointer && !offsets.empty() && !may_read;
  }
}

}  // namespace opforge::internal
