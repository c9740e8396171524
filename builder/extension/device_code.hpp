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
/// name that they have. What it cannot build, Clang does, at once and as PTX. Throws if neither
/// can. Threads may share it.
class DeviceCode {
 public:
  DeviceCode(Resolver& resolver, HostCompiler& host, const Kit& kit)
      : resolver_(resolver), host_(host), kit_(kit) {}

  /// Many files may instantiate the same templates with other numbers, and one trial then serves
  /// them all. This is true for the first such file. The others should wait until it is done.
  bool is_first_of_its_kind(const Unit& unit, const Instances& instances);
  DeviceUnit unit_of(const Unit& unit, Instances instances, Tools& tools, Inputs& inputs);

 private:
  /// NVRTC's message, if it fails.
  std::optional<std::string> trial(const DeviceUnit& unit,
                                   const std::vector<const Instance*>& group,
                                   Compiler& compiler) const;
  /// Takes the addresses from those that NVRTC cannot build, and says why.
  std::string sort_out(DeviceUnit& unit, Compiler& compiler) const;
  void add_images(const Unit& unit, DeviceUnit& made, Clang& clang, Inputs& inputs) const;

  Resolver& resolver_;
  HostCompiler& host_;
  const Kit& kit_;
  /// By kind: the first file, and whether NVRTC built it.
  Memo<Digest, Path> firsts_;
  Memo<Digest, bool> proven_;
};

}  // namespace opforge::internal
