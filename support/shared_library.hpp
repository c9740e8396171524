#pragma once

#include <string>

#include "support/file.hpp"

namespace opforge::internal {

/// A library opened with its symbols kept private, so several versions can be open at once.
/// It is never closed: CUDA's libraries do not survive being unloaded.
class SharedLibrary {
 public:
  /// Throws with the loader's reason.
  explicit SharedLibrary(const std::string& name);

  /// Sets `function` to the symbol, or throws if there is none.
  template <typename Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  std::string name_;
  void* handle_;
};

/// The shared libraries that this process has loaded.
Paths loaded_libraries();

/// The library or program that holds `address`.
Path module_of(const void* address);

}  // namespace opforge::internal
