#include "builder/runtime/module.hpp"
#include "opforge/builder.hpp"

namespace opforge {

std::string Op::name() const {
  return module_->source().name();
}

std::vector<std::string> Op::variants() const {
  std::vector<std::string> names;
  for (const auto& variant : module_->variants()) {
    names.push_back(variant.name);
  }
  return names;
}

Kernel Op::kernel(std::string_view variant) const {
  return Kernel(module_->kernel(variant));
}

Kernel Op::kernel(std::string_view name, const std::vector<TemplateArgument>& arguments) const {
  internal::Strings codes;
  for (const TemplateArgument& argument : arguments) {
    codes.push_back(argument.code());
  }
  // The arguments go before an overload's parameter list.
  const auto parameters = std::min(name.find('('), name.size());
  return kernel(internal::formatted("{}<{}>{}", name.substr(0, parameters),
                                    internal::join(codes, ", "), name.substr(parameters)));
}

void Op::write(std::string_view variable, const void* source, std::size_t bytes, int device) const {
  module_->write(variable, source, bytes, device);
}

void Op::read(std::string_view variable, void* destination, std::size_t bytes, int device) const {
  module_->read(variable, destination, bytes, device);
}

}  // namespace opforge
