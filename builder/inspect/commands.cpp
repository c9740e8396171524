#include "builder/inspect/commands.hpp"

#include <algorithm>

#include "builder/inspect/blanking.hpp"
#include "builder/inspect/cub_kernels.hpp"
#include "builder/inspect/doubts.hpp"
#include "builder/inspect/semantics.hpp"

namespace opforge::internal {
namespace {

using Indexes = std::vector<std::size_t>;
using Depth = Program::Depth;

Indexes joined(Indexes first, const Indexes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Parsed parse_signatures(const Program& program, const Indexes& roots, const Inspection& inspection,
                        const std::string& entry = {}) {
  const Reached reached = program.reach(roots, Depth::signatures, entry);
  return parse(program, signatures_excerpt(program, reached, inspection), inspection, entry);
}

/// The names that stand within a use of one of PyTorch's dispatch macros.
Names dispatched_names(const Program& program) {
  const TokenStream& stream = program.stream();
  Names names;
  for (std::size_t at = 0; at < stream.tokens.size(); ++at) {
    if (stream.text(at).starts_with("AT_DISPATCH") && stream.text(at + 1) == "(") {
      for (const std::size_t end = program.declarations().partner[at + 1]; at < end; ++at) {
        names.insert(stream.text(at));
      }
    }
  }
  return names;
}

bool takes_torch_types(const Program& program, const ParsedKernel& kernel,
                       const Names& dispatched) {
  if (kernel.outline.template_parameters.empty() || dispatched.empty()) {
    return false;
  }
  const Names used = program.reach(kernel.declarations, Depth::code).undeclared;
  const auto is_cudas = [](std::string_view name) {
    return is_among(name, " __half __half2 half2 __nv_bfloat16 __nv_bfloat162 nv_bfloat16 ") ||
           name.starts_with("__half") || is_half_intrinsic(name);
  };
  return used.contains("Half") || used.contains("BFloat16") ||
         (dispatched.contains("scalar_t") && std::ranges::none_of(used, is_cudas));
}

/// Adds the kernels that Clang lost to an error, by name alone. NVRTC will have more to say.
void add_unparsed(const Program& program, std::vector<ParsedKernel>& kernels) {
  std::set<std::string> names;
  for (const ParsedKernel& kernel : kernels) {
    names.insert(kernel.outline.name);
  }
  for (const std::size_t index : program.kernels()) {
    const Declaration& declaration = program[index];
    const Token& name = program.stream().tokens[declaration.name_at];
    if (declaration.body < declaration.end && names.insert(program.qualified_name(index)).second) {
      OutlineKernel& kernel = kernels.emplace_back(ParsedKernel{.declarations = {index}}).outline;
      kernel = {.name = program.qualified_name(index),
                .file = program.stream().files[name.file].name,
                .line = static_cast<int>(name.line)};
      if (declaration.is_template) {
        kernel.template_parameters = {{.type = "typename..."}};
      }
    }
  }
}

/// Likewise, those of CUB's own kernels that the source names.
void list_cub_kernels(const TokenStream& stream, std::vector<ParsedKernel>& kernels) {
  std::set<std::string> names;
  for (const auto& [first, last] : cub_kernels_named_in(stream)) {
    std::string name;
    for (std::size_t at = first; at <= last; ++at) {
      name += stream.text(at);
    }
    if (names.insert(name).second) {
      kernels.emplace_back().outline = {.name = name,
                                        .file = stream.files[stream.tokens[last].file].name,
                                        .line = static_cast<int>(stream.tokens[last].line)};
      kernels.back().outline.template_parameters = {{.type = "typename..."}};
    }
  }
}

void add_instances(const Program& program, const Inspection& inspection,
                   std::vector<ParsedKernel>& kernels) {
  // Clang gives up on a template's instance at a variable whose type it does not know. So what has
  // errors is taken out, which may give errors where it was used, and the rest is parsed again.
  constexpr int most_rounds = 5;
  Excerpt excerpt = host_excerpt(program, inspection);
  for (int round = 0; round < most_rounds; ++round) {
    const Parsed parsed = parse(program, excerpt, inspection);
    for (const ParsedKernel& seen : parsed.kernels) {
      const auto kernel = std::ranges::find_if(kernels, [&](const ParsedKernel& each) {
        return each.outline.name == seen.outline.name && each.signature == seen.signature;
      });
      for (const auto& instance : kernel == kernels.end() ? Strings{} : seen.outline.instances) {
        if (std::ranges::count(kernel->outline.instances, instance) == 0) {
          kernel->outline.instances.push_back(instance);
        }
      }
    }
    if (!remove_statements(excerpt, program, parsed.errors)) {
      return;
    }
  }
}

/// The declarations of every kernel that has the entry's name.
Indexes kernels_named(const Program& program, std::string_view entry) {
  const std::string_view name = template_of(entry);
  Indexes found = program.kernels();
  std::erase_if(found, [&](std::size_t index) {
    return entry == templates_entry
               ? !program[index].is_template || program[index].is_specialization
               : program.qualified_name(index) != name;
  });
  return found;
}

/// The declarations of every kernel that the entry may mean.
Indexes candidates_for(const Program& program, const Inspection& inspection) {
  Indexes found = kernels_named(program, inspection.entry);
  if (inspection.overload.empty()) {
    return found;
  }
  for (ParsedKernel& kernel : parse_signatures(program, found, inspection).kernels) {
    if (kernel.signature == inspection.overload) {
      return std::move(kernel.declarations);
    }
  }
  return {};
}

void add_variables(const Program& program, const Reached& reached, const Slots& parsed,
                   Slice& slice) {
  for (const std::size_t index : program.device_variables()) {
    const Declaration& declaration = program[index];
    for (const std::string_view name :
         reached.kept[index] ? declaration.names : decltype(Declaration::names)()) {
      const auto variable =
          std::ranges::find(parsed, declaration.scope + std::string(name), &Slot::name);
      if (declaration.is_template && !declaration.is_const && !declaration.is_constexpr) {
        slice.inner_variables.emplace_back(name);
      } else if (variable != parsed.end()) {
        slice.variables.push_back(*variable);
      }
    }
  }
  for (const auto& [function, name] : program.statics()) {
    if (reached.kept[function]) {
      slice.inner_variables.emplace_back(name);
    }
  }
}

Slice slice_of_group(const Program& program, const Inspection& inspection,
                     const Strings& instances) {
  Strings of_cub;
  std::ranges::copy_if(instances, std::back_inserter(of_cub), [&](const std::string& instance) {
    return is_cub_kernel(instance) && kernels_named(program, instance).empty();
  });
  // CUB's kernels bring the headers that they need, which are fewer than those for a source's.
  const std::string names = of_cub.size() == instances.size()
                                ? replace_all(inspection.entry, "cub::", "")
                                : inspection.entry;
  std::set<std::string_view> templates;
  for (const std::string_view instance : instances) {
    templates.insert(template_of(instance));
  }
  const auto reach = [&](const Program& reading) {
    Indexes roots = reading.kernels();
    std::erase_if(roots, [&](std::size_t index) {
      return !templates.contains(reading.qualified_name(index));
    });
    return reading.reach(roots, of_cub.empty() ? Depth::code : Depth::classes, names);
  };
  refuse_if_in_doubt(program, inspection, reach);
  const Reached reached = reach(program);
  HeaderPlan headers = plan_headers(program, reached, inspection);
  headers.has_cccl |= !of_cub.empty();
  Slice slice{.files = blank_out(program, reached, headers),
              .preamble = preamble_for(headers),
              .entry = inspection.entry,
              .missing = std::move(headers.missing)};
  slice.has_kernel = of_cub.empty() || add_cub_kernels(inspection, of_cub, slice);
  if (const Indexes variables = program.device_variables(); !variables.empty()) {
    add_variables(program, reached, parse_signatures(program, variables, inspection).variables,
                  slice);
  }
  return slice;
}

}  // namespace

Outline make_outline(const Inspection& inspection, bool with_instances) {
  const Program program(inspection);
  Parsed parsed =
      parse_signatures(program, joined(program.kernels(), program.device_variables()), inspection);
  add_unparsed(program, parsed.kernels);
  const auto is_template = [](const ParsedKernel& kernel) {
    return !kernel.outline.template_parameters.empty();
  };
  if (with_instances && std::ranges::any_of(parsed.kernels, is_template)) {
    add_instances(program, inspection, parsed.kernels);
  }
  list_cub_kernels(program.stream(), parsed.kernels);
  // A kernel that nvcc may see is listed, so that asking for it gives the reason for the doubt.
  explore_doubts(inspection, program, [&](const Program& other) {
    const std::size_t known = parsed.kernels.size();
    add_unparsed(other, parsed.kernels);
    for (std::size_t index = known; index < parsed.kernels.size(); ++index) {
      parsed.kernels[index].declarations.clear();
    }
    return false;
  });
  std::map<std::string, int> counts;
  for (const ParsedKernel& kernel : parsed.kernels) {
    ++counts[kernel.outline.name];
  }
  Outline outline{.variables = std::move(parsed.variables),
                  .partial = program.stream().skips_kernel};
  const Names dispatched = dispatched_names(program);
  for (const ParsedKernel& kernel : parsed.kernels) {
    OutlineKernel& listed = outline.kernels.emplace_back(kernel.outline);
    listed.overload = counts[listed.name] > 1 ? kernel.signature : "";
    listed.torch_types = takes_torch_types(program, kernel, dispatched);
    for (std::string& instance : std::exchange(listed.instances, {})) {
      listed.add_instance(std::move(instance), !dispatched.empty());
    }
  }
  return outline;
}

Slice make_group_slice(const Inspection& inspection, const Strings& instances) {
  return slice_of_group(Program(inspection), inspection, instances);
}

Slice make_slice(const Inspection& inspection) {
  Program program(inspection);
  if (is_cub_kernel(inspection.entry) && kernels_named(program, inspection.entry).empty()) {
    return slice_of_group(program, inspection, {inspection.entry});
  }
  refuse_if_in_doubt(program, inspection, [&](const Program& reading) {
    return reading.reach(kernels_named(reading, inspection.entry), Depth::code, inspection.entry);
  });
  Indexes kernels = candidates_for(program, inspection);
  const bool of_templates = inspection.entry == templates_entry;
  std::string entry = inspection.entry;
  if (!of_templates && !kernels.empty() && program.shares_name(kernels.front())) {
    constexpr std::string_view suffix = "_as_kernel";
    entry.insert(std::min(entry.find('<'), entry.size()), suffix);
    for (const std::size_t index : kernels) {
      program.rename(index, suffix);
    }
  }
  Slice slice{.has_kernel = of_templates || std::ranges::any_of(kernels, [&](std::size_t index) {
                              return program[index].body < program[index].end;
                            })};
  Parsed parsed = parse_signatures(program, joined(kernels, program.device_variables()), inspection,
                                   of_templates ? "" : entry);
  if (parsed.entry) {
    kernels = std::move(parsed.entry->declarations);
    slice.parameters = std::move(parsed.entry->parameters);
  }
  const Reached reached = program.reach(kernels, Depth::code, entry);
  slice.entry = entry;
  add_variables(program, reached, parsed.variables, slice);
  HeaderPlan headers = plan_headers(program, reached, inspection);
  slice.files = blank_out(program, reached, headers);
  slice.preamble = preamble_for(headers);
  slice.missing = std::move(headers.missing);
  return slice;
}

}  // namespace opforge::internal
