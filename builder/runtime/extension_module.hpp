#pragma once

#include <mutex>

#include "builder/generate/module_contents.hpp"
#include "builder/probe/driver.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// The device code of a built extension, in use. Nothing that it loads is ever unloaded, as with a
/// module of nvcc's. Threads may share it.
class ExtensionModule {
 public:
  ExtensionModule(Resolver& resolver, std::string_view contents)
      : resolver_(resolver), contents_(contents) {}

  /// A kernel's handle, or a variable's address and size.
  struct Found {
    void* value = nullptr;
    std::uint64_t bytes = 0;
  };
  /// Compiles and loads it if need be.
  Found find(const std::string& unit_id, const std::string& symbol, int device);

 private:
  struct Image {
    std::mutex loading;
    CUlibrary library = nullptr;
    /// Those of NVRTC, in the order of the group. Clang's are the host's own.
    Strings symbols;
  };

  Artifact compile(const DeviceUnit& unit, const Variant& variant, const Gpu& gpu);

  Resolver& resolver_;
  ModuleContents contents_;
  Memo<std::string, std::shared_ptr<const DeviceUnit>> units_;
  /// By unit, group and device.
  Memo<std::string, std::shared_ptr<Image>> images_;
};

}  // namespace opforge::internal
