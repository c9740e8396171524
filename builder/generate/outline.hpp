#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "builder/generate/signature.hpp"
#include "support/text.hpp"

// Stored, in the cache and in bundles. Format 1 is a JSON object: `format`, and the members below
// under their own names. Readers ignore unknown keys.

namespace opforge::internal {

struct OutlineParameter {
  std::string name;
  /// As it is written.
  std::string type;
  /// The name of its scalar, or of the one that it points to; empty if that depends on a template.
  std::string scalar;
  bool pointer = false;
  /// The template parameter that it is, or points to; empty if there is none.
  std::string deduces;
};

struct TemplateParameter {
  std::string name;
  /// `typename`, or the type of a value. A pack's ends in `...`.
  std::string type;
  /// Empty if it has none.
  std::string fallback;
};

struct OutlineKernel {
  /// With its namespaces.
  std::string name;
  /// As a SourceSet names it.
  std::string file;
  int line = 0;
  std::vector<OutlineParameter> parameters;
  std::vector<TemplateParameter> template_parameters;
  /// Where several kernels have this name, its parameter list: `(const float*, int)`.
  std::string overload;
  /// It is written for PyTorch's dispatch, so its 16-bit types are at::Half and at::BFloat16.
  bool torch_types = false;
  /// The template arguments that the source itself uses, each as `<float, 4>`.
  Strings instances;

  /// Unless it is there. `is_dispatched` says that the source uses PyTorch's dispatch macros, whose
  /// 16-bit types then become CUDA's for a kernel that takes those.
  void add_instance(std::string arguments, bool is_dispatched);
};

/// `ns::scale` for `::ns::scale<float, 4>`.
std::string_view template_of(std::string_view instance);

/// What a source offers.
struct Outline {
  /// In the order of the source.
  std::vector<OutlineKernel> kernels;
  /// Those that are `__device__` or `__constant__`.
  Slots variables;
  /// Some kernel may exist only for other targets.
  bool partial = false;

  [[nodiscard]] std::string encode() const;
  /// Throws unless it is of a format that this release reads.
  static Outline decode(std::string_view text);
};

}  // namespace opforge::internal
