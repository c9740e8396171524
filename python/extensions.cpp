#include "python/extensions.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/extensions.hpp"
#include "opforge/error.hpp"

namespace opforge::python {

namespace {

/// Such a build must not go to nvcc either.
struct JitDisabled : std::runtime_error {
  using runtime_error::runtime_error;
};

void build(const std::string& name, const std::string& folder,
           const detail::ExtensionSources& sources, const std::vector<std::string>& link_flags,
           const std::string& output, int cuda, bool verbose) {
  try {
    detail::build_extension(name, folder, sources, link_flags, output, cuda, verbose);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::jit_disabled) {
      throw JitDisabled(error.what());
    }
    throw;
  }
}

}  // namespace

void bind_extensions(nanobind::module_& module) {
  using namespace nanobind::literals;  // NOLINT(google-build-using-namespace)
  const nanobind::exception<JitDisabled> jit_disabled(module, "JitDisabled", PyExc_RuntimeError);
  module.def("build_extension", build, "name"_a, "folder"_a, "sources"_a, "link_flags"_a,
             "output"_a, "cuda"_a, "verbose"_a,
             nanobind::call_guard<nanobind::gil_scoped_release>());
  module.def("missing_for_extensions", detail::missing_for_extensions);
  module.def("cached_note", detail::cached_note);
  module.def("leave_note", detail::leave_note);
  module.def("cuda_stand_in", detail::cuda_stand_in);
}

}  // namespace opforge::python
