#pragma once

#include "builder/runtime/module.hpp"
#include "builder/tune/space.hpp"

namespace opforge::internal {

/// Says which candidate of a space a launch takes: the one that it took before, the stored one, or
/// the winner of a search. Threads may share it.
class Tuner {
 public:
  /// Throws if the plan makes no sense, as far as can be told without CUDA.
  Tuner(std::shared_ptr<Module> module, TuningPlan plan);

  [[nodiscard]] const Space& space() const { return space_; }
  /// Where the source has no outline, the first call loads the first candidate on `device`.
  const detail::TuningSignature& signature(int device);

  /// The quick way, for a key that `choose` has settled. Both round the key.
  [[nodiscard]] std::optional<std::size_t> known(int device, const TuningKey& key) const {
    return settled_.find({device, space_.rounded(key)});
  }
  std::size_t choose(int device, Stream stream, const TuningKey& key,
                     detail::TuningSubject& subject);

  std::shared_ptr<LazyKernel> kernel(std::size_t candidate);

 private:
  using Place = std::pair<int, TuningKey>;

  /// The stored winner, if it can run here, and else the default.
  std::size_t winner_in(const std::string& result, const std::vector<std::size_t>& allowed,
                        int device);
  void record(const Digest& identity, const std::string& result, std::size_t fallback);

  std::shared_ptr<Module> module_;
  Space space_;
  std::optional<detail::TuningSignature> outlined_;
  Memo<bool, std::shared_ptr<const detail::TuningSignature>> compiled_;
  Memo<Place, std::size_t> settled_;
  /// The defaults that captures and empty calls take, until another launch can tune.
  Memo<Place, std::size_t> provisional_;
  Memo<std::size_t, std::shared_ptr<LazyKernel>> kernels_;
};

}  // namespace opforge::internal
