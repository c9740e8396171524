#include "python/extensions.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/extensions.hpp"

namespace opforge::python {

void bind_extensions(nanobind::module_& module) {
  using namespace nanobind::literals;  // NOLINT(google-build-using-namespace)
  module.def("build_extension", detail::build_extension, "name"_a, "folder"_a, "sources"_a,
             "link_flags"_a, "output"_a, "cuda"_a, "verbose"_a,
             nanobind::call_guard<nanobind::gil_scoped_release>());
  module.def("missing_for_extensions", detail::missing_for_extensions);
  module.def("cached_note", detail::cached_note);
  module.def("leave_note", detail::leave_note);
  module.def("cuda_stand_in", detail::cuda_stand_in);
}

}  // namespace opforge::python
