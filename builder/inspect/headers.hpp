#pragma once

#include <set>
#include <string>

#include "builder/generate/inspection.hpp"

// Decides which of the headers that are not the user's a kernel gets. Host code's headers are never
// read, so whatever they would have brought along is found by the names that the kernel uses.

namespace opforge::internal {

class Program;
struct Reached;

/// Whether the prelude declares it: globally, or in `std`.
bool prelude_has_global(std::string_view name);
bool prelude_has_std(std::string_view name);
/// Whether device code has this name with no header of the user's.
bool is_builtin(std::string_view name);
/// Whether NVRTC has a function of this name that does not start with an underscore.
bool is_builtin_function(std::string_view name);
/// Whether it is one of the functions of cuda_fp16.h whose names start with `__h`.
bool is_half_intrinsic(std::string_view name);
/// Whether it is the namespace of one of CUDA's libraries for device code.
bool is_device_namespace(std::string_view name);

/// Whether it is a device header, and the toolchain has it.
bool is_available(const std::string& header, const Inspection& inspection);

struct HeaderPlan {
  /// The source's own includes that stay.
  std::set<std::string> kept;
  /// To include before the source, in order.
  Strings added;
  /// Namespaces of libraries that the source opens with `using namespace`, and may not get.
  Strings namespaces;
  /// Those that go, although it is not known that only host code needs them.
  Strings missing;
  /// Headers of CUDA's that NVRTC gets in another form.
  FileTexts amended;
  /// CCCL is among them.
  bool has_cccl = false;
};

HeaderPlan plan_headers(const Program& program, const Reached& reached,
                        const Inspection& inspection);

}  // namespace opforge::internal
