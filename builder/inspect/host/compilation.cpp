#include "builder/inspect/host/compilation.hpp"

#include <clang/CodeGen/BackendUtil.h>
#include <clang/Driver/CreateInvocationFromArgs.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/HeaderSearchOptions.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/Plugins/PassPlugin.h>
#include <llvm/Support/TargetSelect.h>
#include <unistd.h>

#include "support/error.hpp"

// Debian's Clang names this optimizer, which is a package of its own and is never switched on.
// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage)
llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder& /*builder*/) {}};
}

namespace opforge::internal {

namespace {

void add_targets() {
#ifdef __aarch64__
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeAArch64AsmParser();
#else
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
#endif
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

Strings system_folders_of(const clang::HeaderSearchOptions& search) {
  Strings folders;
  for (const auto& entry : search.UserEntries) {
    if (entry.Group != clang::frontend::Angled && entry.Group != clang::frontend::Quoted) {
      folders.push_back((Path(entry.Path) / "").native());
    }
  }
  return folders;
}

void add_error(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() == llvm::DS_Error) {
    llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
    llvm::DiagnosticPrinterRawOStream printer(stream);
    diagnostic->print(printer << "error: ");
    stream << "\n";
  }
}

class Printer : public clang::TextDiagnosticPrinter {
 public:
  Printer(llvm::raw_ostream& stream, clang::DiagnosticOptions& options,
          std::vector<clang::SourceLocation>& error_places)
      : TextDiagnosticPrinter(stream, options), error_places_(error_places) {}

  void HandleDiagnostic(clang::DiagnosticsEngine::Level level,
                        const clang::Diagnostic& diagnostic) override {
    if (level == clang::DiagnosticsEngine::Error && diagnostic.getLocation().isValid()) {
      error_places_.push_back(diagnostic.getLocation());
    }
    TextDiagnosticPrinter::HandleDiagnostic(level, diagnostic);
  }

 private:
  std::vector<clang::SourceLocation>& error_places_;
};

}  // namespace

Messages::Messages() {
  options_.ShowColumn = true;
  printer_ = std::make_unique<Printer>(stream_, options_, places_);
}

llvm::IntrusiveRefCntPtr<clang::DiagnosticsEngine> Messages::engine() {
  auto engine = llvm::makeIntrusiveRefCnt<clang::DiagnosticsEngine>(
      clang::DiagnosticIDs::create(), options_, printer_.get(), /*ShouldOwnClient=*/false);
  engine->setIgnoreAllWarnings(true);
  return engine;
}

void Messages::check() const {
  if (printer_->getNumErrors() > 0) {
    throw Error(ErrorCode::compile_failed, std::string(trim(text_)));
  }
}

std::vector<const char*> enter_job(const HostJob& job) {
  if (::chdir(job.folder.c_str()) != 0) {
    fail_io("enter", job.folder.native());
  }
  std::vector<const char*> line = {"clang++", "--no-default-config"};
  for (const std::string& argument : job.arguments) {
    line.push_back(argument.c_str());
  }
  return line;
}

Compilation::Compilation(const HostJob& job, const Replacements& replacements) {
  add_targets();
  const auto memory = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  for (const auto& [name, text] : module_files()) {
    memory->addFile(llvm::Twine(module_files_folder) + name, 0,
                    llvm::MemoryBuffer::getMemBufferCopy(text));
  }
  const auto with_memory = [&](llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> disk) {
    auto both = llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(std::move(disk));
    both->pushOverlay(memory);
    return both;
  };
  const auto line = enter_job(job);
  std::shared_ptr<clang::CompilerInvocation> invocation = clang::createInvocation(
      line, {.Diags = messages_.engine(), .VFS = with_memory(llvm::vfs::getRealFileSystem())});
  messages_.check();
  if (!invocation) {
    throw Error(ErrorCode::compile_failed, "these flags do not describe the compile of one file");
  }
  invocation->getCodeGenOpts().ClearASTBeforeBackend = false;
  invocation->getCodeGenOpts().DisableLLVMPasses = true;
  invocation->getFrontendOpts().DisableFree = false;
  invocation->getDiagnosticOpts().ShowCarets = false;  // Or it prints a count of errors.
  for (const auto& [path, text] : replacements) {
    invocation->getPreprocessorOpts().addRemappedFile(
        path, llvm::MemoryBuffer::getMemBufferCopy(text, path).release());
  }
  disk_ = llvm::makeIntrusiveRefCnt<WatchedDisk>(
      system_folders_of(invocation->getHeaderSearchOpts()), !job.unit.empty());
  compiler_ = std::make_unique<clang::CompilerInstance>(std::move(invocation));
  compiler_->setVirtualFileSystem(with_memory(disk_));
  compiler_->createDiagnostics(&messages_.printer(), /*ShouldOwnClient=*/false);
}

void Compilation::run(clang::FrontendAction& action) {
  const bool has_run = compiler_->ExecuteAction(action);
  messages_.check();
  if (!has_run) {
    throw Error(ErrorCode::compile_failed, "Clang gave up, and gave no reason");
  }
}

std::string Compilation::emit(llvm::Module& module) {
  std::string errors;
  module.getContext().setDiagnosticHandlerCallBack(add_error, &errors);
  clang::CodeGenOptions& options = compiler_->getCodeGenOpts();
  options.DisableLLVMPasses = false;
  llvm::SmallString<0> output;
  clang::emitBackendOutput(
      *compiler_, options, module.getDataLayoutStr(), &module,
      compiler_->getLangOpts().CUDAIsDevice ? clang::Backend_EmitAssembly : clang::Backend_EmitObj,
      compiler_->getVirtualFileSystemPtr(), std::make_unique<llvm::raw_svector_ostream>(output));
  messages_.check();
  if (!errors.empty()) {
    throw Error(ErrorCode::compile_failed, errors);
  }
  return std::string(output);
}

}  // namespace opforge::internal
