// opforge-helper: see builder/probe/helper.hpp. It is not meant to be run by hand.

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "builder/compile/nvrtc.hpp"
#include "builder/probe/devices.hpp"
#include "builder/probe/helper.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

Strings answer(const std::string& command, const Strings& arguments) {
  if (command == "gpus") {
    return answer_list_gpus();
  }
  if (command == "describe") {
    return {ask_nvrtc(arguments.at(0)).encode(), loaded_identity(arguments.at(0))};
  }
  if (command == "compile") {
    // NVRTC may look for headers in the working directory. This one has none.
    if (::chdir("/dev") != 0) {
      fail_io("enter", "/dev");
    }
    std::string log;
    const Artifact artifact = run_nvrtc(NvrtcJob::decode(arguments), &log);
    return {encode_artifact(artifact), log};
  }
  fail(ErrorCode::io, "opforge-helper has no command {}", quote(command));
}

}  // namespace
}  // namespace opforge::internal

int main() {
  // It lives and dies with its caller.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    opforge::internal::serve_questions(opforge::internal::answer);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opforge-helper: %s\n", error.what());
    return 1;
  }
  return 0;
}
