// opforge-inspect: see builder/compile/inspector.hpp. It is not meant to be run by hand.

#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "builder/generate/module_contents.hpp"
#include "builder/inspect/commands.hpp"
#include "builder/inspect/host/steps.hpp"
#include "builder/probe/helper.hpp"
#include "support/confinement.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

Strings answer(const std::string& command, const Strings& arguments) {
  for (const auto& [name, step] : {std::pair{"words", &read_words},
                                   {"precompile", &precompile},
                                   {"host", &compile_for_host},
                                   {"gpu", &compile_for_gpu},
                                   {"link", &link_objects}}) {
    if (command == name) {
      return step(HostJob::decode(arguments)).encode();
    }
  }
  // A macro or a template that runs away ends this program, and nothing else.
  limit_memory(std::uint64_t{2} << 30);
  const Inspection inspection = Inspection::decode(arguments);
  if (command == "outline" || command == "instances") {
    return {make_outline(inspection, command == "instances").encode()};
  }
  if (command == "slice") {
    return (inspection.is_extension ? make_group_slice(inspection, names_in(inspection.entry))
                                    : make_slice(inspection))
        .encode();
  }
  fail(ErrorCode::io, "opforge-inspect has no command {}", quote(command));
}

}  // namespace
}  // namespace opforge::internal

int main() {
  // It lives and dies with its caller, who also decides what Ctrl-C means.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);
  // Compiling PyTorch's headers takes far more than reading a kernel does.
  opforge::internal::limit_memory(std::uint64_t{16} << 30);
  try {
    opforge::internal::serve_questions(opforge::internal::answer);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opforge-inspect: %s\n", error.what());
    return 1;
  }
  return 0;
}
