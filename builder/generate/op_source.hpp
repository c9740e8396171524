#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "builder/generate/manifest.hpp"
#include "builder/generate/request.hpp"

namespace opforge::internal {

/// One choice on each of a kernel's axes, or of its template arguments.
struct Variant {
  /// `step<bf16>`, or the kernel's name alone where it has no axes.
  std::string name;
  std::string entry;
  std::size_t kernel = 0;
  /// As in a Request.
  std::string overload{};
  /// For an extension: C++ that compiles only if the GPU lays out types as the host does.
  std::string checks{};
};

/// What a GPU can run an op as. Each list has its best target first.
struct TargetChoices {
  /// Cubins that have the op's fastest code path for this GPU.
  Targets best;
  /// PTX, and cubins with a slower path.
  Targets fallback;
};

/// An op's manifest and sources, read once. It turns a variant and a target into a request.
class OpSource {
 public:
  /// Reads `search.home / "op.toml"`. The search's defines override the manifest's.
  OpSource(IncludeSearch search, bool builtin);
  /// A file or a string. It has no manifest, so it lists no variants: see `choose_variant`.
  OpSource(SourceKind kind, const Path& root, IncludeSearch search, Strings options);

  /// Of a user's op, for a record: all that it was read from, and no path.
  [[nodiscard]] std::string encode() const;
  static OpSource decode(std::string_view bytes);
  static OpSource of_module(std::string name, SourceSet sources, Strings options);

  /// With these defines too, in place of any of their names. No `#include` is looked up again.
  [[nodiscard]] OpSource with_defines(Strings defines) const;
  /// Its code then names the real path and the line of each instruction.
  [[nodiscard]] OpSource with_line_info() const;

  [[nodiscard]] const std::string& name() const { return manifest_.name; }
  [[nodiscard]] SourceKind kind() const { return kind_; }
  [[nodiscard]] bool is_builtin() const { return kind_ == SourceKind::builtin; }
  [[nodiscard]] bool has_manifest() const { return !variants_.empty(); }
  /// Of a file or a string, all there are.
  [[nodiscard]] const SourceSet& sources() const { return *sources_.front(); }
  /// NVRTC's, defines among them.
  [[nodiscard]] const Strings& options() const { return options_; }
  /// Whether any of its files has this text.
  [[nodiscard]] bool mentions(std::string_view text) const;
  /// Every variant. The first is the op's representative.
  [[nodiscard]] const std::vector<Variant>& variants() const { return variants_; }
  /// Spaces in `name` do not matter. Throws if there is no such variant.
  [[nodiscard]] const Variant& variant(std::string_view name) const;

  /// Why the op cannot be built for `target`, if it cannot.
  [[nodiscard]] std::optional<std::string> obstacle(const Target& target) const;
  /// The target to build when a list says `listed`: `sm_90a` for 9.0 if the op has a Hopper path.
  [[nodiscard]] Target preferred(const Target& listed) const;
  [[nodiscard]] TargetChoices choices(int sm) const;

  [[nodiscard]] Request request(const Variant& variant, const Target& target) const;
  /// Equal for two ops only if they give the same code on every GPU. Bundles hold outlines by it.
  [[nodiscard]] Digest identity() const;

 private:
  explicit OpSource(SourceKind kind) : kind_(kind) {}

  /// Those of the target's features that decide which code the op compiles to.
  [[nodiscard]] Features code_path(const Target& target) const;

  void add_defines(IncludeSearch& search);
  void add_only_source(SourceSet sources);

  /// Or else that of the file, or the name of the string.
  Path manifest_path_;
  SourceKind kind_;
  /// It has no manifest, and seems to use what only an `a` target has.
  bool arch_specific_ = false;
  bool has_line_info_ = false;
  std::string manifest_text_;
  Manifest manifest_;
  Strings options_;
  /// By kernel.
  std::vector<std::shared_ptr<const SourceSet>> sources_;
  std::vector<Variant> variants_;
};

/// The name that generated source gives its one line from the manifest.
inline constexpr const char* entry_file_name = "op.toml entry";

}  // namespace opforge::internal
