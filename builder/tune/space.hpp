#pragma once

#include <span>

#include "builder/generate/op_source.hpp"
#include "builder/tune/subject.hpp"

namespace opforge::internal {

using detail::TuningKey;
using detail::TuningPlan;

/// Every combination of the axes' values. A candidate's number counts them with the last axis
/// running fastest, so 0 has the first value of each.
class Space {
 public:
  static constexpr std::size_t most_candidates = 65536;

  /// Throws if the plan makes no sense for this source.
  Space(TuningPlan plan, const OpSource& op);

  [[nodiscard]] const TuningPlan& plan() const { return plan_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Which of the axis's values the candidate has.
  [[nodiscard]] std::size_t place(std::size_t candidate, std::size_t axis) const {
    return candidate / strides_[axis] % plan_.axes[axis].values.size();
  }
  /// Nothing if there is no such axis.
  [[nodiscard]] std::optional<std::string_view> value(std::size_t candidate,
                                                      std::string_view axis) const;
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> choice(
      std::size_t candidate) const;
  [[nodiscard]] std::string kernel_name(std::size_t candidate) const;
  [[nodiscard]] Strings defines(std::size_t candidate) const;
  /// Whether they differ on one axis alone.
  [[nodiscard]] bool are_neighbours(std::size_t first, std::size_t second) const;

  /// The exact parameters and then the bucketed ones.
  [[nodiscard]] const Strings& key_names() const { return key_names_; }
  /// With each bucketed value rounded up to a power of two.
  [[nodiscard]] TuningKey rounded(TuningKey key) const;
  [[nodiscard]] std::vector<std::pair<std::string, std::int64_t>> named(const TuningKey& key) const;

  /// Results are stored under this, so it must stay the same in every release.
  [[nodiscard]] Digest identity(const OpSource& op, const std::string& gpu, const TuningKey& key,
                                std::span<const std::size_t> allowed, bool has_reference) const;

 private:
  TuningPlan plan_;
  Strings key_names_;
  std::vector<std::size_t> strides_;
  std::size_t size_ = 1;
};

}  // namespace opforge::internal
