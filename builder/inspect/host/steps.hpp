#pragma once

#include "builder/extension/host_job.hpp"

namespace opforge::internal {

// The steps of an extension's build that Clang does. Each throws `compile_failed` with its
// messages.

/// Only preprocesses, for the words and the tested macros.
HostResult read_words(const HostJob& job);
/// Gives those too. It frees no memory, so the process should end afterwards.
HostResult precompile(const HostJob& job);
HostResult compile_for_host(const HostJob& job);
/// PTX of the kept instances, and how it lays out their types.
HostResult compile_for_gpu(const HostJob& job);
/// Runs the system's linker, which writes the file that the arguments name.
HostResult link_objects(const HostJob& job);

}  // namespace opforge::internal
