#include "builder/inspect/host/file_system.hpp"

#include <algorithm>

#include "builder/extension/kernel_bodies.hpp"

namespace opforge::internal {

namespace {

using llvm::vfs::Status;

class TextFile : public llvm::vfs::File {
 public:
  TextFile(Status status, const std::string& text) : status_(std::move(status)), text_(text) {}

  llvm::ErrorOr<Status> status() override { return status_; }
  llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> getBuffer(const llvm::Twine& name,
                                                               std::int64_t /*size*/,
                                                               bool /*terminated*/,
                                                               bool /*is_volatile*/) override {
    return llvm::MemoryBuffer::getMemBufferCopy(text_, name);
  }
  std::error_code close() override { return {}; }

 private:
  Status status_;
  const std::string& text_;
};

}  // namespace

WatchedDisk::WatchedDisk(Strings system_folders, bool hides_kernel_bodies)
    : ProxyFileSystem(llvm::vfs::getRealFileSystem()),
      system_folders_(std::move(system_folders)),
      hides_kernel_bodies_(hides_kernel_bodies) {}

const std::string* WatchedDisk::note(const llvm::Twine& path, const llvm::ErrorOr<Status>& status) {
  llvm::SmallString<256> absolute;
  path.toVector(absolute);
  const std::string name = makeAbsolute(absolute) ? path.str() : std::string(absolute);
  if (name.starts_with("/proc/")) {
    return nullptr;  // The precompiled header.
  }
  if (!status) {
    inputs_.add_absent(name);
    return nullptr;
  }
  if (!status->isRegularFile()) {
    return nullptr;
  }
  if (std::ranges::any_of(system_folders_,
                          [&](const std::string& folder) { return name.starts_with(folder); })) {
    inputs_.add_installed(name);
    return nullptr;
  }
  const auto [entry, is_new] = texts_.try_emplace(name);
  std::string& text = entry->second;
  if (is_new) {
    const auto buffer = getUnderlyingFS().getBufferForFile(name);
    if (!buffer) {
      texts_.erase(entry);
      return nullptr;
    }
    text = (*buffer)->getBuffer();
    if (hides_kernel_bodies_) {
      text = without_kernel_bodies(text);
      inputs_.add_host_text(name, text);
    } else {
      inputs_.add_text(name, text);
    }
  }
  return &text;
}

llvm::ErrorOr<Status> WatchedDisk::status(const llvm::Twine& path) {
  const auto status = getUnderlyingFS().status(path);
  const std::string* text = note(path, status);
  return text == nullptr ? status : Status::copyWithNewSize(*status, text->size());
}

llvm::ErrorOr<std::unique_ptr<llvm::vfs::File>> WatchedDisk::openFileForRead(
    const llvm::Twine& path) {
  const auto status = getUnderlyingFS().status(path);
  if (const std::string* text = note(path, status)) {
    return std::make_unique<TextFile>(Status::copyWithNewSize(*status, text->size()), *text);
  }
  if (!status) {
    return status.getError();
  }
  // Opening a pipe would wait for ever.
  if (!status->isRegularFile() && !status->isDirectory()) {
    return std::make_error_code(std::errc::invalid_argument);
  }
  return getUnderlyingFS().openFileForRead(path);
}

}  // namespace opforge::internal
