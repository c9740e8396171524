#pragma once

#include <string_view>

#include "builder/compile/artifact.hpp"

namespace opforge::internal {

/// Fills in the parameter sizes and the thread bound of `artifact.symbol` from its PTX. The driver
/// could tell them only from CUDA 12.4 on, and only where there is a GPU.
void read_signature(std::string_view ptx, Artifact& artifact);

/// The name whose lowered form `read_parameters` takes; see prelude/describe.cuh.
std::string description_of(const std::string& address);

/// Fills in the parameters' types, after `read_signature`. Their names are not known here.
void read_parameters(const std::string& lowered_description, Artifact& artifact);

/// Fills in every variable that the PTX has in global or constant memory.
void read_variables(std::string_view ptx, Artifact& artifact);

/// Fills in the resources of `artifact.symbol` from what `ptxas -v` logged.
void read_resources(std::string_view log, std::string_view ptx, Artifact& artifact);

}  // namespace opforge::internal
