#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opforge::internal {

enum class Feature : std::uint8_t { fp16, bf16, mma, cp_async, wgmma, tma };
using Features = std::set<Feature>;

struct FeatureInfo {
  Feature feature;
  /// As op.toml and the report spell it.
  std::string_view name;
  /// Generated source defines this as 1 or 0; see builder/generate/feature_macros.hpp.
  std::string_view macro;
  int first_sm;
  /// Only the `a` target of `first_sm` has it.
  bool arch_specific = false;
};

/// A new feature goes last.
inline constexpr auto all_features = std::to_array<FeatureInfo>({
    {Feature::fp16, "fp16", "OPFORGE_HAS_FP16", 53},
    {Feature::bf16, "bf16", "OPFORGE_HAS_BF16", 80},
    {Feature::mma, "mma", "OPFORGE_HAS_MMA", 70},
    {Feature::cp_async, "cp_async", "OPFORGE_HAS_CP_ASYNC", 80},
    {Feature::wgmma, "wgmma", "OPFORGE_HAS_WGMMA", 90, true},
    {Feature::tma, "tma", "OPFORGE_HAS_TMA", 90},
});

/// Every source gets the macros of the first so many. Stored keys depend on it, so it never
/// changes.
inline constexpr std::size_t universal_features = 6;

Strings feature_names(const Features& features);

/// Every compute capability that PyTorch or an NVRTC names, as 10 * major + minor.
inline constexpr std::array known_sms = {35, 37, 50, 52, 53, 60,  61,  62,  70,  72,  75,  80,
                                         86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121};

/// The most threads that a block can have, on any of them.
inline constexpr int largest_block = 1024;

/// What a compile produces code for.
struct Target {
  enum class Scope : std::uint8_t {
    portable,
    family,  ///< The `f` suffix.
    arch,    ///< The `a` suffix.
  };
  enum class Format : std::uint8_t { cubin, ptx };

  int sm = 0;
  Scope scope = Scope::portable;
  Format format = Format::cubin;

  /// The inverse of `name`. Nothing for a suffix that the architecture does not have.
  static std::optional<Target> from_name(std::string_view name);

  /// `sm_90a` for a cubin, `compute_80` for PTX.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_ptx() const { return format == Format::ptx; }
  [[nodiscard]] bool has(const FeatureInfo& info) const;
  [[nodiscard]] Features features() const;

  auto operator<=>(const Target&) const = default;
};

using Targets = std::vector<Target>;

Strings target_names(const Targets& targets);

/// `9.0` for 90.
std::string capability_text(int sm);

/// What a GPU can run, best first: `a`, exact, family and lower minors as cubins, then PTX.
Targets runnable_targets(int sm);

}  // namespace opforge::internal
