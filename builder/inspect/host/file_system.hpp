#pragma once

#include <llvm/Support/VirtualFileSystem.h>

#include <map>

#include "builder/extension/inputs.hpp"
#include "support/text.hpp"

namespace opforge::internal {

/// The disk, as Clang sees it during one compile. It notes every file that is asked for.
class WatchedDisk : public llvm::vfs::ProxyFileSystem {
 public:
  /// Files outside the system's folders are the user's. The host reads those without kernel bodies.
  WatchedDisk(Strings system_folders, bool hides_kernel_bodies);

  llvm::ErrorOr<llvm::vfs::Status> status(const llvm::Twine& path) override;
  llvm::ErrorOr<std::unique_ptr<llvm::vfs::File>> openFileForRead(const llvm::Twine& path) override;
  bool exists(const llvm::Twine& path) override { return static_cast<bool>(status(path)); }

  [[nodiscard]] const Inputs& inputs() const { return inputs_; }

 private:
  /// Notes the file. The text that stands in for it, if it is the user's.
  const std::string* note(const llvm::Twine& path, const llvm::ErrorOr<llvm::vfs::Status>& status);

  Strings system_folders_;
  bool hides_kernel_bodies_;
  std::map<std::string, std::string> texts_;
  Inputs inputs_;
};

}  // namespace opforge::internal
