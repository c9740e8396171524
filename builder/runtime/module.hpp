#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "builder/runtime/lazy_kernel.hpp"
#include "builder/service/outlines.hpp"

namespace opforge::internal {

/// An op in use: its kernels by name, and the variables that they share. Threads may share it.
class Module {
 public:
  /// Outlines a file, so that what is wrong with it shows now.
  Module(std::shared_ptr<Resolver> resolver, std::shared_ptr<const OpSource> source);

  [[nodiscard]] const OpSource& source() const { return *source_; }
  [[nodiscard]] Resolver& resolver() const { return *resolver_; }
  [[nodiscard]] Variables& variables() const { return *variables_; }
  /// Nothing for an op.toml, and for a string where the inspector is absent or fails.
  const std::optional<Outline>& outline();
  /// Those of the manifest, or else those that the source itself has or instantiates.
  std::vector<Variant> variants();

  /// What is compiled for a kernel's name, with further defines.
  std::pair<std::shared_ptr<const OpSource>, Variant> instance(std::string_view name,
                                                               const Strings& defines);
  /// The same kernel for the same variant. Those of a string last only while they are held.
  std::shared_ptr<LazyKernel> kernel(std::string_view name, const Strings& defines = {});

  /// Throws if there is none such. Without an outline, only its name is known.
  Slot variable(std::string_view name);
  void write(std::string_view name, const void* source, std::size_t bytes, int device);
  void read(std::string_view name, void* destination, std::size_t bytes, int device);

 private:
  /// The variable's full name, and the device. Throws unless the copy can be made.
  std::pair<std::string, int> check_copy(std::string_view name, const void* memory,
                                         std::size_t bytes, int device);

  std::shared_ptr<Resolver> resolver_;
  std::shared_ptr<const OpSource> source_;
  std::shared_ptr<Variables> variables_ = std::make_shared<Variables>();
  Memo<bool, std::shared_ptr<const std::optional<Outline>>> outline_;

  std::mutex mutex_;
  std::map<std::pair<std::string, Strings>, std::weak_ptr<LazyKernel>> kernels_;
  std::vector<std::shared_ptr<LazyKernel>> kept_;
};

}  // namespace opforge::internal
