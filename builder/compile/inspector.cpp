#include "builder/compile/inspector.hpp"

#include "builder/probe/installation.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

std::chrono::milliseconds time_limit() {
  constexpr std::int64_t usual = 20'000;
  return std::chrono::milliseconds(
      parse_integer(environment_text("OPFORGE_TEST_INSPECT_MS").value_or("")).value_or(usual));
}

/// For an inspector that ran out of time, stack or memory.
Error with_hint(const Error& error) {
  return {error.code(),
          formatted("{}. Look for a macro or a template that runs away, or nests very deep.",
                    error.what())};
}

}  // namespace

bool has_inspector() {
  return is_file(installation_folder() / "opforge-inspect");
}

std::string missing_inspector_message() {
  return formatted(
      "there is no {}, which reads .cu files. Install an opforge wheel, or build opforge with "
      "Clang "
      "22's libraries (apt install libclang-22-dev llvm-22-dev libzstd-dev zlib1g-dev). Strings "
      "and folders with an op.toml work without it.",
      (installation_folder() / "opforge-inspect").native());
}

std::string Inspector::outline(const Inspection& inspection, bool with_instances) {
  return ask(with_instances ? "instances" : "outline", inspection).at(0);
}

Slice Inspector::slice(const Inspection& inspection) {
  return Slice::decode(ask("slice", inspection));
}

Strings Inspector::ask(const std::string& command, const Inspection& inspection) {
  if (!has_inspector()) {
    throw Error(ErrorCode::no_compiler, missing_inspector_message());
  }
  const Stopwatch watch;
  try {
    Strings answer = program_.ask(command, inspection.encode(), time_limit());
    log_debug("inspected {} ({}) in {:.1f} ms", inspection.root, command, watch.milliseconds());
    return answer;
  } catch (const Crash& crash) {
    throw with_hint(crash);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::timed_out) {
      throw with_hint(error);
    }
    throw;
  }
}

}  // namespace opforge::internal
