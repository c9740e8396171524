#include <clang/Driver/Compilation.h>
#include <clang/Driver/Driver.h>
#include <llvm/Support/Program.h>
#include <llvm/TargetParser/Host.h>

#include "builder/inspect/host/compilation.hpp"
#include "builder/inspect/host/steps.hpp"
#include "support/error.hpp"
#include "support/memory_file.hpp"

namespace opforge::internal {

HostResult link_objects(const HostJob& job) {
  std::vector<const char*> line = enter_job(job);
  line.push_back("-Wl,--trace");
  Messages messages;
  const auto engine = messages.engine();
  clang::driver::Driver driver(line.front(), llvm::sys::getDefaultTargetTriple(), *engine);
  const std::unique_ptr<clang::driver::Compilation> plan(driver.BuildCompilation(line));
  messages.check();
  if (!plan || plan->getJobs().size() != 1) {
    throw Error(ErrorCode::compile_failed, "the linker's flags name a source file");
  }
  const clang::driver::Command& command = *plan->getJobs().begin();
  const MemoryFile trace("");
  const MemoryFile complaints("");
  const std::string trace_path = trace.path();
  const std::string complaints_path = complaints.path();
  std::string reason;
  if (command.Execute({llvm::StringRef(), trace_path, complaints_path}, &reason, nullptr) != 0) {
    fail(ErrorCode::compile_failed, "{} failed:\n{}{}", command.getExecutable(),
         trim(peek_file(complaints_path)), reason);
  }
  HostResult result;
  constexpr std::size_t longest_trace = std::size_t{16} << 20;
  for (const std::string& file : split(peek_file(trace_path, longest_trace), "\n")) {
    // Some linkers name a member of an archive as `archive(member)`.
    const Path path = is_file(file) ? file : file.substr(0, file.rfind('('));
    if (!file.starts_with("/proc/") && is_file(path)) {
      result.inputs.add_installed(job.folder / path);
    }
  }
  return result;
}

}  // namespace opforge::internal
