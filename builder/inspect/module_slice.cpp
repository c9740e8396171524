#include "builder/inspect/module_slice.hpp"

#include <set>

#include "builder/inspect/blanking.hpp"
#include "builder/inspect/doubts.hpp"

namespace opforge::internal {

namespace {

/// `ns::scale<float>` for its address, which may have a cast around it.
std::string name_in(std::string_view address) {
  constexpr std::string_view after_cast = ")>(&";
  if (address.starts_with('&')) {
    return std::string(address.substr(1));
  }
  address.remove_suffix(1);
  return std::string(address.substr(address.find(after_cast) + after_cast.size()));
}

}  // namespace

Slice make_module_slice(const Inspection& inspection) {
  std::set<std::string> templates;
  for (const std::string& address : split(inspection.entry, "\n")) {
    const std::string name = name_in(address);
    templates.insert(name.substr(0, name.find('<')));
  }
  const auto reach = [&](const Program& program) {
    std::vector<std::size_t> roots = program.kernels();
    std::erase_if(roots, [&](auto each) { return !templates.contains(program.qualified_name(each)); });
    return program.reach(roots, Program::Depth::code, inspection.entry);
  };
  const Program program(inspection);
  refuse_if_in_doubt(program, inspection, reach);
  const Reached reached = reach(program);
  HeaderPlan headers = plan_headers(program, reached, inspection);
  return {.files = blank_out(program, reached, headers),
          .preamble = preamble_for(headers),
          .entry = inspection.entry,
          .missing = std::move(headers.missing)};
}

}  // namespace opforge::internal
