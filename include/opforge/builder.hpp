#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opforge/kernel.hpp"

namespace opforge {

namespace internal {
class OpSource;
class Session;
}  // namespace internal

/// Such as "0.1.0".
OPFORGE_API std::string_view version() noexcept;

/// What `-I` and `-D` are to `opforge build`. Built-in ops take neither.
struct LoadOptions {
  std::vector<std::filesystem::path> include_folders{};
  /// Each is `NAME` or `NAME=VALUE`.
  std::vector<std::string> defines{};
};

/// An op's sources, as they were when it was loaded.
class OPFORGE_API Op {
 public:
  [[nodiscard]] std::string name() const;
  /// The name of each variant of each kernel.
  [[nodiscard]] std::vector<std::string> variants() const;
  /// A variant by name, such as `scale<float>`. It is compiled when first used on a device.
  [[nodiscard]] Kernel kernel(std::string_view variant) const;

 private:
  friend class Builder;
  Op(std::shared_ptr<internal::Session> session, std::shared_ptr<const internal::OpSource> source)
      : session_(std::move(session)), source_(std::move(source)) {}

  std::shared_ptr<internal::Session> session_;
  std::shared_ptr<const internal::OpSource> source_;
};

/// Loads ops. It reads the OPFORGE_* variables when it is made. Copies share it, and so may
/// threads; what it returns may outlive it. Nothing starts CUDA before a kernel is launched or
/// prepared.
class OPFORGE_API Builder {
 public:
  Builder();

  /// A built-in op by name, or a user's by the path of its folder.
  [[nodiscard]] Op load(const std::filesystem::path& name_or_path,
                        const LoadOptions& options = {}) const;

  /// Why an op cannot run here, as far as can be told without compiling or starting CUDA: there is
  /// no driver, or neither an NVRTC nor a bundle. The report gives the whole answer.
  [[nodiscard]] std::optional<std::string> obstacle(
      const std::filesystem::path& name_or_path) const;

  /// What `opforge report --json --arch <arch_list>` prints.
  [[nodiscard]] std::string report_json(std::string_view arch_list = {}) const;

  /// How many kernels it has had to compile, for want of a bundle or a cache entry.
  [[nodiscard]] std::uint64_t compile_count() const;

 private:
  friend class FusedAdam;
  friend class FusedLamb;
  friend class GradientClipper;

  std::shared_ptr<internal::Session> session_;
};

}  // namespace opforge
