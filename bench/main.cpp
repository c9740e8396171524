#include <cstdio>

#include "bench/bench.hpp"
#include "builder/probe/devices.hpp"
#include "support/error.hpp"

namespace opforge::internal {

NvrtcJob bare_job(const OpSource& op, const std::string& variant, const Path& nvrtc) {
  const Request request = op.request(op.variant(variant), {.sm = describe_gpu(0).sm});
  return {nvrtc,         request.target,  request.source,
          request.entry, request.options, request.headers->files};
}

namespace {

Json measure(const Strings& words) {
  const std::string& name = words.at(0);
  if (name == "adam") {
    return measure_adam();
  }
  if (name == "launch") {
    return measure_launch(words.at(1), words.at(2));
  }
  if (name == "tuned-launch") {
    return measure_tuned_launch(words.at(1));
  }
  if (name == "first-launch") {
    return measure_first_launch();
  }
  if (name == "bare-first-launch") {
    return measure_bare_first_launch(words.at(1), words.at(2));
  }
  if (name == "resolve") {
    return measure_resolve(words.at(1), words.at(2));
  }
  if (name == "fill-cache") {
    return fill_cache(std::stoi(words.at(1)));
  }
  if (name == "start-driver") {
    return {{"gpu", describe_gpu(0).name}};
  }
  fail(ErrorCode::invalid_argument, "there is no measurement {}; run bench/run.py", quote(name));
}

}  // namespace
}  // namespace opforge::internal

int main(int count, char** words) try {
  using namespace opforge::internal;  // NOLINT(google-build-using-namespace)
  std::puts(json_text(measure(Strings(words + 1, words + count))).c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
