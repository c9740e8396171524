#pragma once

#include <memory>
#include <string_view>

#include "builder/generate/catalog.hpp"
#include "builder/runtime/lazy_kernel.hpp"

namespace opforge::internal {

/// What stands behind a Builder or one run of the program: the ops, the way to their artifacts, and
/// the kernels already handed out. Threads may share it.
class Session {
 public:
  Session(Catalog catalog, Settings settings)
      : catalog_(catalog), resolver_(std::make_shared<Resolver>(std::move(settings))) {}

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] Resolver& resolver() const { return *resolver_; }

  /// The same kernel for the same sources, however often the op is opened.
  std::shared_ptr<LazyKernel> kernel(const std::shared_ptr<const OpSource>& op,
                                     std::string_view variant);

 private:
  Catalog catalog_;
  std::shared_ptr<Resolver> resolver_;
  Memo<Digest, std::shared_ptr<LazyKernel>> kernels_;
};

}  // namespace opforge::internal
