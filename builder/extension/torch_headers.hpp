#pragma once

#include "builder/extension/host_compiler.hpp"

namespace opforge::internal {

// What is worth precompiling of PyTorch's headers. A wrong guess here costs only time.

/// The largest of them that the file includes anyway.
std::optional<std::string> heavy_header_of(const OpSource& source);

/// Parts of the paths of headers that most extensions include, and call nothing of. A lean
/// precompiled header lacks the bodies of their functions, and is made sooner.
Strings rarely_called_headers();
/// The exceptions among those.
Strings headers_of_common_ops();

/// Whether the file seems to call something in those.
bool calls_rare_headers(const Unit& unit);

}  // namespace opforge::internal
