#include "builder/inspect/clang_run.hpp"

#include <clang/AST/ASTConsumer.h>
#include <clang/Basic/FileManager.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Tooling/Tooling.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <algorithm>

#include "builder/generate/feature_macros.hpp"
#include "support/format.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

// Clang is built without exceptions, so none may pass through it: the callbacks only record.

class ErrorSink : public clang::DiagnosticConsumer {
 public:
  explicit ErrorSink(std::function<void(const clang::Diagnostic&)> use) : use_(std::move(use)) {}

  void HandleDiagnostic(clang::DiagnosticsEngine::Level level,
                        const clang::Diagnostic& diagnostic) override {
    if (level >= clang::DiagnosticsEngine::Error) {
      use_(diagnostic);
    }
  }

 private:
  std::function<void(const clang::Diagnostic&)> use_;
};

class Preprocess : public clang::PreprocessorFrontendAction {
 public:
  explicit Preprocess(const std::function<void(clang::Preprocessor&)>& use) : use_(use) {}

 protected:
  void ExecuteAction() override { use_(getCompilerInstance().getPreprocessor()); }

 private:
  const std::function<void(clang::Preprocessor&)>& use_;
};

class Parse : public clang::ASTFrontendAction {
 public:
  explicit Parse(const std::function<void(clang::ASTContext&)>& use) : use_(use) {}

 protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& /*compiler*/,
                                                        llvm::StringRef /*file*/) override {
    return std::make_unique<clang::ASTConsumer>();
  }
  void EndSourceFileAction() override { use_(getCompilerInstance().getASTContext()); }

 private:
  const std::function<void(clang::ASTContext&)>& use_;
};

Strings macros_of_nvrtc(const Inspection& inspection) {
  const auto& [sm, scope, format] = inspection.target;
  Strings macros = {"__CUDACC__",
                    "__CUDACC_RTC__",
                    "__LP64__",
                    formatted("__CUDA_ARCH__={}0", sm),
                    formatted("__CUDA_ARCH_LIST__={}0", sm),
                    formatted("__CUDACC_VER_MAJOR__={}", inspection.nvrtc.major),
                    formatted("__CUDACC_VER_MINOR__={}", inspection.nvrtc.minor),
                    "__CUDACC_VER_BUILD__=0",
                    formatted("CUDART_VERSION={}", inspection.nvrtc.number())};
  // The generated source defines these.
  macros.push_back(formatted("OPFORGE_SM={}", sm));
  for (const auto& [name, value] : feature_macros(
           inspection.target, {inspection.files, inspection.options, inspection.entry})) {
    macros.push_back(formatted("{}={:d}", name, value));
  }
  if (std::ranges::count(inspection.options, "--device-debug") > 0) {
    macros.emplace_back("__CUDACC_DEBUG__");
  }
  if (scope == Target::Scope::arch) {
    macros.push_back(formatted("__CUDA_ARCH_FEAT_SM{}_ALL", sm));
  }
  if (scope != Target::Scope::portable && inspection.nvrtc >= CudaVersion{12, 9}) {
    macros.push_back(formatted("__CUDA_ARCH_FAMILY_SPECIFIC__={}0", sm));
    if (scope == Target::Scope::arch) {
      macros.push_back(formatted("__CUDA_ARCH_SPECIFIC__={}0", sm));
    }
  }
  return macros;
}

Strings arguments_for(const Inspection& inspection, const ClangInput& input) {
  // The host's ABI is the GPU's too. -undef leaves out Clang's own macros, and the host's.
  Strings arguments = split(
      "clang -cc1 -triple x86_64-linux-gnu -fsyntax-only -x c++ -std=c++20 -undef -nostdsysteminc "
      "-nobuiltininc -w -ferror-limit 0 -fno-spell-checking -fno-caret-diagnostics "
      "-fcxx-exceptions -fexceptions -ftemplate-depth=256 -DOPFORGE_INSPECTING",
      " ");
  for (const auto& macro : macros_of_nvrtc(inspection)) {
    arguments.push_back("-D" + macro);
  }
  for (const auto& option : inspection.options) {
    if (option.starts_with("-D") || option.starts_with("-U")) {
      arguments.push_back(option);
    } else if (option.starts_with("--std=") && option != "--std=c++11") {
      arguments.push_back(option.substr(1));
    }
  }
  arguments.push_back(formatted("-I{}", memory_folder));
  for (const Path& folder : input.folders) {
    arguments.push_back("-I" + folder.native());
  }
  return arguments;
}

void run(std::unique_ptr<clang::FrontendAction> action, const Inspection& inspection,
         const ClangInput& input, clang::DiagnosticConsumer& errors) {
  const auto memory = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  const auto add = [&](const std::string& path, const std::string& text) {
    memory->addFile(path, 0, llvm::MemoryBuffer::getMemBuffer(text));
  };
  const std::string main = formatted("{}opforge main.cu", memory_folder);
  add(main, input.main);
  for (const auto& [name, text] : input.files) {
    add(name.starts_with('/') ? name : std::string(memory_folder) + name, text);
  }
  llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> system = memory;
  if (!input.folders.empty()) {
    const auto both =
        llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(llvm::vfs::getRealFileSystem());
    both->pushOverlay(memory);
    system = both;
  }
  const auto files =
      llvm::makeIntrusiveRefCnt<clang::FileManager>(clang::FileSystemOptions(), system);
  Strings arguments = arguments_for(inspection, input);
  arguments.push_back(main);
  clang::tooling::ToolInvocation invocation(arguments, std::move(action), files.get());
  invocation.setDiagnosticConsumer(&errors);
  invocation.run();
}

}  // namespace

void run_preprocessor(const Inspection& inspection, const ClangInput& input,
                      const std::function<void(clang::Preprocessor&)>& use,
                      const std::function<void(const clang::Diagnostic&)>& on_error) {
  ErrorSink errors(on_error);
  run(std::make_unique<Preprocess>(use), inspection, input, errors);
}

std::vector<std::size_t> run_parser(const Inspection& inspection, const ClangInput& input,
                                    const std::function<void(clang::ASTContext&)>& use) {
  constexpr int most_logged = 20;
  std::vector<std::size_t> offsets;
  ErrorSink errors([&offsets, logged = 0](const clang::Diagnostic& diagnostic) mutable {
    if (diagnostic.hasSourceManager() && diagnostic.getLocation().isValid()) {
      const clang::SourceManager& sources = diagnostic.getSourceManager();
      const auto [file, offset] =
          sources.getDecomposedLoc(sources.getFileLoc(diagnostic.getLocation()));
      if (file == sources.getMainFileID()) {
        offsets.push_back(offset);
      }
    }
    if (debug_enabled() && logged++ < most_logged) {
      llvm::SmallString<128> message;
      diagnostic.FormatDiagnostic(message);
      log_debug("the inspector reads past an error: {}", std::string(message));
    }
  });
  run(std::make_unique<Parse>(use), inspection, input, errors);
  return offsets;
}

}  // namespace opforge::internal
