#pragma once

#include "builder/extension/host_compiler.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// What one thread of a build runs.
struct Tools {
  Clang clang;
  Compiler nvrtc;
};

/// Decides how each of a file's instances is built. NVRTC tries enough of them now to see every
/// name that they have. What it cannot build, Clang does, at once and as PTX. Throws if neither can.
class DeviceCode {
 public:
  DeviceCode(Resolver& resolver, HostCompiler& host, const Kit& kit)
      : resolver_(resolver), host_(host), kit_(kit) {}

  DeviceUnit unit_of(const Unit& unit, Instances instances, Tools& tools, Inputs& inputs) const;

 private:
  /// NVRTC's message, if it fails.
  std::optional<std::string> trial(const DeviceUnit& unit, const std::vector<const Instance*>& group,
                                   Compiler& compiler) const;
  /// Takes the addresses from those that NVRTC cannot build, and says why.
  std::string sort_out(DeviceUnit& unit, Compiler& compiler) const;
  void add_images(const Unit& unit, DeviceUnit& made, Clang& clang, Inputs& inputs) const;

  Resolver& resolver_;
  HostCompiler& host_;
  const Kit& kit_;
};

}  // namespace opforge::internal
