#include "builder/report/half_probe.hpp"

#include <array>
#include <functional>

#include "builder/generate/options.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

struct Trial {
  const char* name;
  /// A statement on `h`, `h2` and `b`, which point to `__half`, `__half2` and `__nv_bfloat16`.
  const char* statement;
};

// The scalar operators are called by name. Written as `a * b` they would compile anywhere, by way
// of the conversions to float.
constexpr std::array<Trial, 6> trials = {{
    {"half_operators", "h[0] = operator+(operator*(h[1], h[2]), h[3]);"},
    {"half2_operators", "h2[0] = h2[1] * h2[2] + h2[3];"},
    {"h2sqrt", "h2[4] = h2sqrt(h2[5]);"},
    {"h2rsqrt", "h2[6] = h2rsqrt(h2[7]);"},
    {"bf16_operators", "b[0] = operator+(operator*(b[1], b[2]), b[3]);"},
    {"half_atomics", "atomicAdd(h + 4, h[5]);"},
}};

Request trial_request(const Target& target, const Strings& defines, const std::string& body) {
  Request request{.op = "half_precision",
                  .variant = "trial",
                  .target = target,
                  .source = formatted(
                      "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
                      "__global__ void trial(__half* h, __half2* h2, __nv_bfloat16* b) {{ {} }}\n",
                      body),
                  .entry = "trial",
                  .options = {"--disable-warnings"},
                  .headers = std::make_shared<const SourceSet>(
                      SourceSet{.external = {"cuda_fp16.h", "cuda_bf16.h"}})};
  for (const auto& define : canonical_defines(defines)) {
    request.options.push_back("-D" + define);
  }
  return request;
}

std::string all_statements() {
  std::string statements;
  for (const Trial& trial : trials) {
    statements += trial.statement;
  }
  return statements;
}

/// A `1` or a `0` for each trial. Throws if the headers do not compile even by themselves.
std::string run_trials(const std::function<void(const std::string&)>& compile) {
  const auto compiles = [&](const std::string& body) {
    try {
      compile(body);
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::compile_failed) {
        throw;
      }
      return false;
    }
  };
  // Most targets have everything, and one compile shows that.
  std::string results(trials.size(), '1');
  if (!compiles(all_statements())) {
    compile("");
    for (std::size_t index = 0; index < trials.size(); ++index) {
      results[index] = compiles(trials[index].statement) ? '1' : '0';
    }
  }
  return results;
}

}  // namespace

HalfSupport probe_half_support(Resolver& resolver, const Target& target, const NvrtcInstall& nvrtc,
                               const Strings& defines, Compiler& compiler) {
  const Request whole = trial_request(target, defines, all_statements());
  try {
    const Toolchain toolchain = resolver.toolchains().complete(nvrtc, whole);
    if (!toolchain.headers) {
      return {.problem = missing_headers_message(nvrtc.abilities.version)};
    }
    const auto key = Digest::of_fields({"half probe 1", whole.key().hex(), toolchain.key().hex()});
    const auto entry = resolver.cache().find_or_make(key, [&] {
      if (!resolver.settings().jit) {
        fail(ErrorCode::jit_disabled, "OPFORGE_JIT=0 forbids the trial compiles.");
      }
      return Blob{{.kind = probe_kind, .name = whole.op, .target = target.name()},
                  run_trials([&](const std::string& body) {
                    compiler.compile(trial_request(target, defines, body), toolchain,
                                     resolver.settings().compile_limit);
                  })};
    });
    HalfSupport support;
    for (std::size_t index = 0; index < trials.size(); ++index) {
      support.operations.emplace_back(trials[index].name, entry.payload.at(index) == '1');
    }
    return support;
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

}  // namespace opforge::internal
