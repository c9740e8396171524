#include "support/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "support/error.hpp"

namespace opforge::internal {

SharedLibrary::SharedLibrary(const std::string& name)
    : name_(name), handle_(::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    fail(ErrorCode::io, "{}", ::dlerror());
  }
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = ::dlsym(handle_, symbol);
  if (address == nullptr) {
    fail(ErrorCode::io, "{} has no function {}", name_, symbol);
  }
  return address;
}

Paths loaded_libraries() {
  Paths libraries;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        if (library->dlpi_name[0] != '\0') {
          static_cast<Paths*>(found)->emplace_back(library->dlpi_name);
        }
        return 0;
      },
      &libraries);
  return libraries;
}

Path module_of(const void* address) {
  Dl_info symbol{};
  void* module = nullptr;
  if (::dladdr1(address, &symbol, &module, RTLD_DL_LINKMAP) != 0) {
    const char* name = static_cast<const link_map*>(module)->l_name;
    if (name[0] != '\0') {
      return real_path(name);
    }
  }
  return real_path("/proc/self/exe");
}

}  // namespace opforge::internal
