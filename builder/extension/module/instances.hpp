// How a module gets its kernels and variables from opforge.

#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace opforge_module {

/// What builder/inspect/host/registration.cpp lists.
struct Listed {
  const void* on_host;
  const char* unit;
  const char* symbol;
};

}  // namespace opforge_module

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" {
[[gnu::weak, gnu::visibility("hidden")]] extern opforge_module::Listed __start_opforge_instances[];
[[gnu::weak, gnu::visibility("hidden")]] extern opforge_module::Listed __stop_opforge_instances[];
[[gnu::visibility("hidden")]] extern const char opforge_contents[];
[[gnu::visibility("hidden")]] extern const char opforge_contents_end[];
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace opforge_module {

/// See api/module_interface.cpp.
using Find = const char* (*)(const void* contents, std::uint64_t size, const char* unit,
                             const char* symbol, int device, void** found, std::uint64_t* bytes);

/// A kernel's handle, or a variable's address and size.
struct Found {
  void* value = nullptr;
  std::uint64_t bytes = 0;
};

inline void* open_if_loaded() {
  const char* path = nullptr;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
        const bool is_it = std::strstr(library->dlpi_name, "/libopforge.so") != nullptr;
        *static_cast<const char**>(result) = is_it ? library->dlpi_name : nullptr;
        return static_cast<int>(is_it);
      },
      static_cast<void*>(&path));
  return path == nullptr ? nullptr : ::dlopen(path, RTLD_NOW | RTLD_NOLOAD);
}

template <typename Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(library, name));
}

/// A module may be in a program that has no Python, so it is not linked to it.
inline void import_opforge() {
  const auto is_running = function_in<int()>(RTLD_DEFAULT, "Py_IsInitialized");
  if (is_running == nullptr || is_running() == 0) {
    return;
  }
  const int state = function_in<int()>(RTLD_DEFAULT, "PyGILState_Ensure")();
  if (function_in<void*(const char*)>(RTLD_DEFAULT, "PyImport_ImportModule")("opforge") ==
      nullptr) {
    function_in<void()>(RTLD_DEFAULT, "PyErr_Clear")();
  }
  function_in<void(int)>(RTLD_DEFAULT, "PyGILState_Release")(state);
}

inline Find find_function() {
  void* library = open_if_loaded();
  if (library == nullptr) {
    import_opforge();
    library = open_if_loaded();
  }
  library = library != nullptr ? library : ::dlopen("libopforge.so", RTLD_NOW);
  void* function = library == nullptr ? nullptr : ::dlsym(library, "opforge_module_find_1");
  if (function == nullptr) {
    throw std::runtime_error(
        "opforge built this extension, and compiles its kernels. It cannot be imported, or is too "
        "old: pip install --upgrade 'opforge[extensions]'");
  }
  return reinterpret_cast<Find>(function);
}

class Instances {
 public:
  Instances()
      : first_(__start_opforge_instances),
        count_(__stop_opforge_instances - __start_opforge_instances),
        found_(static_cast<Found*>(std::calloc((count_ * most_devices) + 1, sizeof(Found)))) {
    if (found_ == nullptr) {
      throw std::bad_alloc();
    }
    std::qsort(first_, count_, sizeof(Listed), compare);
  }

  /// On the current device. Empty for what is not this module's, and where there is no device.
  Found find(const void* on_host) const {
    const Listed wanted{on_host, nullptr, nullptr};
    const auto* listed =
        static_cast<const Listed*>(std::bsearch(&wanted, first_, count_, sizeof(Listed), compare));
    int device = 0;
    if (listed == nullptr || cudaGetDevice(&device) != cudaSuccess || device >= most_devices) {
      return {};
    }
    Found& known = found_[(device * count_) + (listed - first_)];
    Found found{__atomic_load_n(&known.value, __ATOMIC_ACQUIRE),
                __atomic_load_n(&known.bytes, __ATOMIC_RELAXED)};
    if (found.value == nullptr) {
      if (const char* problem =
              find_function()(opforge_contents, opforge_contents_end - opforge_contents,
                              listed->unit, listed->symbol, device, &found.value, &found.bytes)) {
        throw std::runtime_error(problem);
      }
      __atomic_store_n(&known.bytes, found.bytes, __ATOMIC_RELAXED);
      __atomic_store_n(&known.value, found.value, __ATOMIC_RELEASE);
    }
    return found;
  }

 private:
  static constexpr int most_devices = 64;

  static int compare(const void* first, const void* second) {
    const void* left = static_cast<const Listed*>(first)->on_host;
    const void* right = static_cast<const Listed*>(second)->on_host;
    return static_cast<int>(left > right) - static_cast<int>(left < right);
  }

  Listed* first_;
  std::size_t count_;
  Found* found_;
};

inline Found find(const void* on_host) {
  static const Instances all;
  return all.find(on_host);
}

}  // namespace opforge_module
