// A user's program, for tests that need a process of their own. It prints how many kernels it
// compiled, or the error.
//
//   use_op adam [DEVICE [GRAD_DEVICE [STREAM_DEVICE]]]
//   use_op pair PATH FIRST_DEVICE SECOND_DEVICE     launches `pair(float*, float*)`
//   use_op text SOURCE FIRST_DEVICE SECOND_DEVICE   the same, from a string
//   use_op fork     reports, and compiles; then a child runs `adam`
//   use_op exit     a thread compiles before the exit, and again when all statics are destroyed
//
// Device 0 is the thread's current one, and must still be so afterwards.

#include <opforge/opforge.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <semaphore>
#include <thread>

#include "builder/service/resolver.hpp"
#include "ops/catalog.hpp"
#include "support/error.hpp"
#include "tests/support/bare_driver.hpp"

namespace opforge::internal {
namespace {

void run_adam(const Builder& builder, const Strings& words) {
  const int device = words.size() > 1 ? std::stoi(words[1]) : 0;
  constexpr std::int64_t count = 256;
  const DeviceBuffer state(3 * count * sizeof(float), device);
  const DeviceBuffer grad(count * sizeof(float), words.size() > 2 ? std::stoi(words[2]) : device);
  std::optional<OwnedStream> stream;
  if (words.size() > 3) {
    set_device(std::stoi(words[3]));
    stream.emplace();
    set_device(0);
  }
  auto* data = state.data<float>();
  const std::array tensors = {
      AdamTensor{data, grad.data(), data + count, data + 2 * count, count, DType::fp32, 1}};
  FusedAdam(builder).step(tensors, {.stream = stream ? stream->get() : nullptr});
  float first = 0;
  state.read(&first, sizeof first);
}

void run_pair(const Builder& builder, const Strings& words) {
  const DeviceBuffer first(sizeof(float), std::stoi(words.at(2)));
  const DeviceBuffer second(sizeof(float), std::stoi(words.at(3)));
  const Op op = words[0] == "text" ? builder.compile({"pair", words[1]}) : builder.load(words[1]);
  op.kernel("pair").launch({}, first.data<float>(), second.data<float>());
}

/// The child's exit status in the parent, and nothing in the child.
std::optional<int> fork_after_building(const Builder& builder) {
  std::ignore = builder.report_json();
  Resolver resolver(Settings::from_environment());
  Compiler compiler(Compiler::Isolation::users_sources);
  const auto op = builtin_catalog().open_builtin("fused_adam");
  resolver.resolve(*op, op->variant("update<bf16>"), {.sm = 80}, compiler);
  const pid_t child = fork();
  if (child == 0) {
    return std::nullopt;
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}

void compile_during_exit() {
  static std::binary_semaphore may_go_on(0);
  static std::binary_semaphore has_compiled(0);
  // What is registered first runs last.
  std::atexit([] {
    may_go_on.release();
    has_compiled.acquire();
  });
  std::thread([] {
    Resolver resolver(Settings::from_environment());
    const auto op = builtin_catalog().open_builtin("fused_adam");
    for (const int sm : {80, 90}) {
      Compiler compiler(Compiler::Isolation::users_sources);
      resolver.resolve(*op, op->variants().front(), {.sm = sm}, compiler);
      if (sm == 90) {
        std::printf("compiled %d\n", static_cast<int>(resolver.compile_count()));
      }
      has_compiled.release();
      may_go_on.acquire();
    }
  }).detach();
  has_compiled.acquire();
}

int run(const Strings& words) {
  if (words.at(0) == "exit") {
    compile_during_exit();
    return 0;
  }
  const Builder builder;
  if (words.at(0) == "fork") {
    if (const auto status = fork_after_building(builder)) {
      return *status;
    }
  }
  set_device(0);
  if (words[0] == "pair" || words[0] == "text") {
    run_pair(builder, words);
  } else {
    run_adam(builder, words);
  }
  CUdevice current = -1;
  CUDA_CALL(cuCtxGetDevice, &current);
  if (current != 0) {
    fail(ErrorCode::driver, "the current device changed to {}", current);
  }
  std::printf("compiled %d\n", static_cast<int>(builder.compile_count()));
  return 0;
}

}  // namespace
}  // namespace opforge::internal

int main(int count, char** words) try {
  return opforge::internal::run({words + 1, words + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
