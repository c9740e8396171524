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
};

/// The built-in ops. The builder names none itself: it is handed this.
struct Catalog {
  std::span<const BuiltinOp> ops;
  std::span<const EmbeddedFile> files;

  /// Opens a built-in op by name, or a user's by the path of its file, its folder or its op.toml.
  /// The options apply to users' ops alone, so that a built-in op's variants stay a finite set.
  [[nodiscard]] std::shared_ptr<const OpSource> open(const std::string& name_or_path,
                                                     const SourceOptions& options = {}) const;
  [[nodiscard]] bool contains(std::string_view name) const;
  [[nodiscard]] bool runs_on_host(std::string_view name) const;
  [[nodiscard]] bool needs_cublaslt(std::string_view name) const;
  /// What must be built for it to run: for a path, that path; for an op on the host, nothing.
  [[nodiscard]] Strings parts_of(std::string_view name_or_path) const;
};

/// Opens a string. `headers` has the text of each by the name that includes it.
std::shared_ptr<const OpSource> open_text(const std::string& name, std::string_view text,
                                          const std::map<std::string, std::string>& headers,
                                          const SourceOptions& options);

}  // namespace opforge::internal
