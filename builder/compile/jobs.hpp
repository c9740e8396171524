#pragma once

#include <optional>

#include "builder/compile/compiler.hpp"

// Turns a request into what NVRTC is given, and adds to the result what only the source can tell.

namespace opforge::internal {

NvrtcJob plain_job(const Request& request, const Toolchain& toolchain);

Inspection inspection_of(const Request& request, const Toolchain& toolchain);

/// For a request that compiles without one, nothing if the inspector is absent or fails.
/// Otherwise throws `unsupported` if the source has no such kernel for this target.
std::optional<Slice> slice_for(const Request& request, const Toolchain& toolchain,
                               Inspector& inspector);

/// With the prelude, and cut down to the slice if the request needs that.
NvrtcJob users_job(const Request& request, const Toolchain& toolchain,
                   const std::optional<Slice>& slice);

/// Changes what opforge chose for a job where that may be the cause of its errors, once for each
/// choice. False if there is nothing to try.
bool amend(NvrtcJob& job, std::string_view log);

/// Names the parameters, lays out their structs, and leaves only the source's own variables.
void add_source_facts(Artifact& artifact, const Request& request,
                      const std::optional<Slice>& slice);

}  // namespace opforge::internal
