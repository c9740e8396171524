#pragma once

#include "builder/runtime/module.hpp"
#include "builder/service/tuning.hpp"
#include "builder/tune/space.hpp"

namespace opforge::internal {

struct SearchTask {
  Module& module;
  const Space& space;
  detail::TuningSubject& subject;
  TuningKey key;
  /// The default comes first.
  std::vector<std::size_t> allowed;
  int device;
  Stream stream;
};

/// Compiles, checks and times the candidates. The arguments are left as they were. Throws if no
/// candidate works, and NoRoom if the GPU is too full to try any.
Tuning search(const SearchTask& task);

}  // namespace opforge::internal
