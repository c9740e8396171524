#pragma once

#include <memory>
#include <string>

#include "builder/probe/target.hpp"
#include "builder/sources/source_set.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

enum class SourceKind : std::uint8_t {
  builtin,
  /// A probe, which must reach NVRTC as it is.
  trial,
  /// The rest are users': an op.toml's, a string for NVRTC, and a file for nvcc.
  folder,
  text,
  file,
  /// Such a file in a built extension, whose host code has named its instances.
  extension,
};

inline bool is_for_nvcc(SourceKind kind) {
  return kind == SourceKind::file || kind == SourceKind::extension;
}

/// As stored formats spell it.
std::string_view name_of(SourceKind kind);
/// Throws if there is none such.
SourceKind source_kind_named(std::string_view name);

/// An extension's variant whose name starts so is compiled only to see whether it can be.
inline constexpr std::string_view trial_prefix = "a trial of ";

/// All that the user decides about one compile. What its key covers holds no absolute path, and
/// takes no NVRTC or CUDA header to work out, so a bare machine finds its bundle.
struct Request {
  std::string op;
  std::string variant;
  Target target;
  /// The generated file that the compile starts from.
  std::string source;
  /// The C++ name of the kernel. For an extension, addresses: one on each line.
  std::string entry;
  /// Which of the kernels of that name, as the source's outline has it. `variant` ends in it.
  std::string overload;
  /// NVRTC's options, defines among them.
  Strings options;
  std::shared_ptr<const SourceSet> headers;

  /// Where `entry` was written, as `path(line)`, for the compiler's messages. Not in the key.
  std::string entry_origin;
  /// Not in the key.
  SourceKind kind = SourceKind::trial;
  /// For profilers and debuggers. The files' real paths are then in the code, and in the key.
  bool has_line_info = false;

  /// Whether a user wrote it, so that it may crash the compiler or never finish.
  [[nodiscard]] bool from_user() const { return kind >= SourceKind::folder; }
  /// Whether it compiles only once the inspector has cut it down to the one kernel.
  [[nodiscard]] bool needs_slice() const { return is_for_nvcc(kind) || !overload.empty(); }
  /// The kernel's address, in C++.
  [[nodiscard]] std::string address() const;

  /// Users' bundles are found by this, so the same request must keep its key in every release.
  [[nodiscard]] Digest key() const;
  /// `fused_adam step<fp32> for sm_90`.
  [[nodiscard]] std::string description() const;

  /// For a worker. Decoding refuses the options that no op may set.
  [[nodiscard]] std::string encode() const;
  static Request decode(std::string_view bytes);
};

}  // namespace opforge::internal
