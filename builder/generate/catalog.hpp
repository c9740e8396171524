#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "builder/generate/op_source.hpp"
#include "builder/generate/options.hpp"

namespace opforge::internal {

class Session;

/// What the builder needs to know of an op that ships with the library.
struct BuiltinOp {
  /// Its folder among the embedded files is `ops/<name>`.
  std::string_view name;
  /// DeepSpeed's switch for prebuilding it.
  const char* build_variable;
  /// Runs the op against a reference. Throws `wrong_result` if they disagree.
  void (*self_check)(Session& session, int device);
  /// It is compiled with the library and needs no GPU. It has no op.toml and no variants.
  bool on_host = false;
  /// The ops whose kernels it runs, unless those are just its own. If it is not the first of them,
  /// it is another name for that one, and has no folder.
  std::span<const std::string_view> parts{};
  bool needs_cublaslt = false;
  /// Its bare name means it even where a path of that name exists. Only the ops of the first
  /// release do that. A new op must not, or it would hide users' folders.
  bool reserves_name = false;
};

/// `builtin:NAME` means a built-in op whatever the working directory holds.
inline constexpr std::string_view builtin_prefix = "builtin:";

/// The built-in ops. The builder names none itself: it is handed this.
struct Catalog {
  std::span<const BuiltinOp> ops;
  std::span<const EmbeddedFile> files;

  // These take a built-in op's own name, and never look at the disk. They are for opforge's code.

  /// Null if there is none such.
  [[nodiscard]] const BuiltinOp* find(std::string_view name) const;
  [[nodiscard]] std::shared_ptr<const OpSource> open_builtin(std::string_view name) const;

  // These take what a user wrote: a built-in op's name, or the path of a file, a folder or its
  // op.toml. The options apply to users' ops alone, so that built-in variants stay a finite set.

  /// Null if it means a path.
  [[nodiscard]] const BuiltinOp* meant_by(const std::string& name_or_path) const;
  [[nodiscard]] std::shared_ptr<const OpSource> open(const std::string& name_or_path,
                                                     const SourceOptions& options) const;
  /// What must be built for it to run.
  [[nodiscard]] std::vector<std::shared_ptr<const OpSource>> open_parts(
      const std::string& name_or_path, const SourceOptions& options) const;
};

/// The names of the ops that must be built for it to run. An op on the host has none.
Strings parts_of(const BuiltinOp& op);

/// Opens a string. `headers` has the text of each by the name that includes it.
std::shared_ptr<const OpSource> open_text(const std::string& name, std::string_view text,
                                          const std::map<std::string, std::string>& headers,
                                          const SourceOptions& options);

}  // namespace opforge::internal
