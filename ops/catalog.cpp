#include "ops/catalog.hpp"

#include <algorithm>

#include "ops/folder.hpp"

namespace opforge::internal {

// Neither list is ever destroyed, since a daemon thread may be in an op at exit.

Catalog builtin_catalog() {
  static const auto* const ops = [] {
    auto* all = new std::vector<BuiltinOp>;
    for (const auto& folder : op_folders) {
      std::ranges::copy(folder().ops, std::back_inserter(*all));
    }
    std::ranges::sort(*all, {}, &BuiltinOp::name);
    return all;
  }();
  return {.ops = *ops, .files = embedded_files()};
}

std::span<const Declaration> builtin_functions() {
  static const auto* const functions = [] {
    auto* all = new std::vector<Declaration>;
    for (const auto& folder : op_folders) {
      for (const auto& [name, describe] : folder().functions) {
        all->push_back(describe(name));
      }
    }
    return all;
  }();
  return *functions;
}

}  // namespace opforge::internal
