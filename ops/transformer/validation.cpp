#include "ops/transformer/validation.hpp"

#include <algorithm>

#include "ops/host/checks.hpp"
#include "ops/transformer/arguments.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("transformer");
constexpr std::int64_t widest =
    transformer::norm_threads * transformer::most_norm_vectors * transformer::vector_size;
constexpr std::int64_t widest_intermediate = std::int64_t{1} << 20;
constexpr std::int64_t most_tokens = std::int64_t{1} << 26;

class CallChecker {
 public:
  CallChecker(const LayerShape& shape, const LayerTensors& tensors, const LayerOptions& options)
      : has_tokens_(shape.batch > 0 && shape.length > 0), placement_(options.attention.device) {
    check_shape(shape);
    checks.beta("hidden_dropout", options.hidden_dropout);
    checks.non_negative("epsilon", options.epsilon);
    memory({"device_seed, which dropout needs,"}, options.attention.device_seed,
           options.hidden_dropout > 0, sizeof(std::uint64_t));
    matrix("the input", tensors.input);
    for (const auto& parameter : parameters_of(shape, tensors.weights)) {
      memory({parameter.name}, parameter.data);
    }
    memory({"saved"}, tensors.saved);
    memory({"the workspace"}, tensors.workspace, true, 256);
  }

  void memory(const PointerName& name, const void* pointer, bool required = true,
              std::size_t alignment = 16) {
    checks.memory(placement_, name, pointer, alignment, required);
  }
  void matrix(const char* name, const void* pointer) { memory({name}, pointer, has_tokens_); }

  [[nodiscard]] int device(Stream stream) const { return placement_.device(stream); }

 private:
  bool has_tokens_;
  Placement placement_;
};

}  // namespace

void check_shape(const LayerShape& shape) {
  checks.dtype({"the dtype"}, shape.dtype);
  if (shape.hidden < 1 || shape.hidden > widest) {
    checks.refuse("the hidden size is {}, and must be from 8 to {}", shape.hidden, widest);
  }
  if (shape.heads < 1 || shape.hidden % shape.heads != 0 || shape.hidden / shape.heads % 8 != 0) {
    checks.refuse("the hidden size is {} with {} heads, and a head's share must be a multiple of 8",
                  shape.hidden, shape.heads);
  }
  if (shape.intermediate < 1 || shape.intermediate > widest_intermediate ||
      shape.intermediate % 8 != 0) {
    checks.refuse("the intermediate size is {}, and must be from 8 to {}, in steps of 8",
                  shape.intermediate, widest_intermediate);
  }
  if (std::min(shape.batch, shape.length) < 0 ||
      std::max(shape.batch, shape.length) > most_tokens ||
      shape.batch * shape.length > most_tokens) {
    checks.refuse("the batch is {} and the length {}, and there must be from 0 to {} tokens",
                  shape.batch, shape.length, most_tokens);
  }
}

int check_call(const LayerShape& shape, const LayerTensors& tensors, const void* output,
               const LayerOptions& options) {
  CallChecker call(shape, tensors, options);
  call.matrix("the output", output);
  return call.device(options.attention.stream);
}

int check_call(const LayerShape& shape, const LayerTensors& tensors,
               const LayerGradients& gradients, const LayerOptions& options) {
  CallChecker call(shape, tensors, options);
  call.matrix("the gradient of the output", gradients.output);
  call.matrix("the gradient of the input", gradients.input);
  for (const auto& parameter : parameters_of(shape, gradients.weights)) {
    const std::string name = std::string("the gradient of ") + parameter.name;
    call.memory({name.c_str()}, parameter.data);
  }
  return call.device(options.attention.stream);
}

}  // namespace opforge::internal
