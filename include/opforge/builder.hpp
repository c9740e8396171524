#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opforge/kernel.hpp"

namespace opforge {

namespace internal {
class Module;
class Session;
}  // namespace internal

/// Such as "0.1.0".
OPFORGE_API std::string_view version() noexcept;

/// What `-I`, `-D` and `--option` are to `opforge build`. Built-in ops take none.
struct LoadOptions {
  std::vector<std::filesystem::path> include_folders{};
  /// Each is `NAME` or `NAME=VALUE`.
  std::vector<std::string> defines{};
  /// NVRTC's, such as `--use_fast_math`. An op.toml lists its own.
  std::vector<std::string> options{};
};

/// Device code in a string, as NVRTC takes it.
struct Source {
  /// What errors call it.
  std::string name;
  std::string text;
  /// The text of each, by the name that includes it.
  std::map<std::string, std::string> headers{};
};

/// A type by its name, an integer or a bool.
class TemplateArgument {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  TemplateArgument(std::string code) : code_(std::move(code)) {}
  TemplateArgument(const char* code) : code_(code) {}
  template <std::integral T>
  TemplateArgument(T value) : code_(std::to_string(value)) {
    if constexpr (std::same_as<T, bool>) {
      code_ = value ? "true" : "false";
    }
  }
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const std::string& code() const { return code_; }

 private:
  std::string code_;
};

/// An op's sources, as they were when it was loaded. Copies share it, and so may threads.
class OPFORGE_API Op {
 public:
  [[nodiscard]] std::string name() const;
  /// The name of each variant of each kernel. Of a template in a file or a string, the variants are
  /// the instances that the source itself uses.
  [[nodiscard]] std::vector<std::string> variants() const;

  /// A variant by name: `scale<float>`, or `add(float*, int)` for one of several overloads. It is
  /// compiled when first used on a device.
  [[nodiscard]] Kernel kernel(std::string_view variant) const;
  /// `kernel("scale", {"float", 4})` is `kernel("scale<float, 4>")`.
  [[nodiscard]] Kernel kernel(std::string_view name,
                              const std::vector<TemplateArgument>& arguments) const;

  /// Copies to or from the start of a `__constant__` or `__device__` variable, once the work queued
  /// on the device is done. The memory may be the host's or a GPU's.
  void write(std::string_view variable, const void* source, std::size_t bytes,
             int device = infer_device) const;
  void read(std::string_view variable, void* destination, std::size_t bytes,
            int device = infer_device) const;

 private:
  friend class Builder;
  friend struct detail::Access;
  explicit Op(std::shared_ptr<internal::Module> module) : module_(std::move(module)) {}

  std::shared_ptr<internal::Module> module_;
};

/// Loads ops. It reads the OPFORGE_* variables when it is made. Copies share it, and so may
/// threads; what it returns may outlive it. Nothing starts CUDA before a kernel is launched or
/// prepared.
class OPFORGE_API Builder {
 public:
  Builder();

  /// A built-in op by name, or a user's by the path of its .cu file or its folder.
  /// `builtin:NAME` means the built-in op even if a path is named NAME.
  [[nodiscard]] Op load(const std::filesystem::path& name_or_path,
                        const LoadOptions& options = {}) const;

  /// A string. Its kernels are compiled and cached like any others, and each is unloaded with its
  /// last handle.
  [[nodiscard]] Op compile(const Source& source, const LoadOptions& options = {}) const;

  /// Why an op cannot run here, as far as can be told without compiling or starting CUDA: there is
  /// no driver, or no NVRTC, bundle or remote. The report gives the whole answer.
  [[nodiscard]] std::optional<std::string> obstacle(
      const std::filesystem::path& name_or_path) const;

  /// What `opforge report --json --arch <arch_list>` prints.
  [[nodiscard]] std::string report_json(std::string_view arch_list = {}) const;

  /// How many kernels it has had to compile, for want of a bundle or a cache entry.
  [[nodiscard]] std::uint64_t compile_count() const;

 private:
  friend class Attention;
  friend class Decoder;
  friend class FusedAdam;
  friend class FusedLamb;
  friend class FusedLion;
  friend class GatedActivation;
  friend class GradientClipper;
  friend class LinearCrossEntropy;
  friend class Norm;
  friend class RotaryEmbedding;
  friend class TransformerLayer;

  std::shared_ptr<internal::Session> session_;
};

}  // namespace opforge
