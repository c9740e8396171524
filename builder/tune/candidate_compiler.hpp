#pragma once

#include <functional>
#include <span>

#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// The code of one candidate, or of several that differ only in their launch.
struct CandidateCode {
  std::shared_ptr<const OpSource> source;
  Variant variant;
  /// With neither, the time was up before its turn.
  std::optional<Artifact> artifact;
  std::optional<Error> error;
};

/// Compiles on every core, and on the cluster's workers too.
/// Nothing goes into a record, which is to hold only the kernels that a run goes on to use.
class CandidateCompiler {
 public:
  CandidateCompiler(Resolver& resolver, Gpu gpu);

  /// How many it compiles at a time.
  [[nodiscard]] std::size_t slots() const { return own_slots_ + workers_slots_; }

  /// Takes them in order, for as long as `goes_on` agrees. Any thread may call that.
  void compile(std::span<CandidateCode* const> all,
               const std::function<bool(std::size_t)>& goes_on);

 private:
  /// False if the slot is a worker's, and no worker takes it.
  bool compile(CandidateCode& code, std::size_t slot, Compiler& compiler);

  Resolver& resolver_;
  Gpu gpu_;
  std::size_t own_slots_;
  std::size_t workers_slots_;
};

}  // namespace opforge::internal
