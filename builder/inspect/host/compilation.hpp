#pragma once

#include <clang/Frontend/CompilerInstance.h>

#include "builder/extension/host_job.hpp"
#include "builder/inspect/host/file_system.hpp"
#include "builder/inspect/host/lax_templates.hpp"

namespace llvm {
class Module;
}

namespace opforge::internal {

/// Clang's messages, as it would print them.
class Messages {
 public:
  Messages();
  [[nodiscard]] clang::DiagnosticConsumer& printer() { return *printer_; }
  /// For Clang's driver.
  llvm::IntrusiveRefCntPtr<clang::DiagnosticsEngine> engine();
  /// Throws `compile_failed` with all of them, if any was an error.
  void check() const;
  [[nodiscard]] const std::vector<clang::SourceLocation>& error_places() const { return places_; }

 private:
  std::string text_;
  std::vector<clang::SourceLocation> places_;
  llvm::raw_string_ostream stream_{text_};
  clang::DiagnosticOptions options_;
  std::unique_ptr<clang::DiagnosticConsumer> printer_;
};

/// Moves to the job's folder. The result is the command line for Clang's driver, and points into
/// the job.
std::vector<const char*> enter_job(const HostJob& job);

/// One job's compiler. Clang is built without exceptions, so none may pass through it.
class Compilation {
 public:
  /// Throws `compile_failed` for an argument that Clang does not take.
  explicit Compilation(const HostJob& job, const Replacements& replacements = {});

  clang::CompilerInstance& compiler() { return *compiler_; }
  [[nodiscard]] const Messages& messages() const { return messages_; }
  /// Throws `compile_failed` with Clang's messages.
  void run(clang::FrontendAction& action);
  /// Optimizes the module and makes an object file of it, or PTX for the GPU.
  std::string emit(llvm::Module& module);
  [[nodiscard]] const Inputs& inputs() const { return disk_->inputs(); }

 private:
  Messages messages_;
  llvm::IntrusiveRefCntPtr<WatchedDisk> disk_;
  std::unique_ptr<clang::CompilerInstance> compiler_;
};

}  // namespace opforge::internal
