#pragma once

#include <memory>
#include <string_view>

#include "builder/generate/catalog.hpp"
#include "builder/runtime/module.hpp"

namespace opforge::internal {

/// What stands behind a Builder or one run of the program: the ops, the way to their artifacts, and
/// the kernels already handed out. Threads may share it.
class Session {
 public:
  Session(Catalog catalog, Settings settings)
      : catalog_(catalog), resolver_(std::make_shared<Resolver>(std::move(settings))) {}

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] Resolver& resolver() const { return *resolver_; }

  /// The same module for the same sources, however often the op is opened; but not for a string.
  std::shared_ptr<Module> module(const std::shared_ptr<const OpSource>& op);
  std::shared_ptr<LazyKernel> kernel(const std::shared_ptr<const OpSource>& op,
                                     std::string_view variant) {
    return module(op)->kernel(variant);
  }

 private:
  Catalog catalog_;
  std::shared_ptr<Resolver> resolver_;
  Memo<Digest, std::shared_ptr<Module>> modules_;
};

}  // namespace opforge::internal
