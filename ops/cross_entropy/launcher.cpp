#include "ops/cross_entropy/launcher.hpp"

#include <algorithm>
#include <limits>

#include "ops/cross_entropy/arguments.hpp"
#include "ops/host/checks.hpp"
#include "ops/host/gemm.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

using cross_entropy::block_threads;
using cross_entropy::turn_bytes;

constexpr Checks checks("cross_entropy");

void check_settings(const CrossEntropySettings& settings) {
  checks.dtype({"dtype"}, settings.dtype);
  checks.between("reduction", static_cast<int>(settings.reduction), 0,
                 static_cast<int>(Reduction::none));
  checks.between("the number of tokens", settings.tokens, 0, std::int64_t{1} << 30);
  checks.between("the hidden size", settings.hidden, 1, std::int64_t{1} << 22);
  checks.between("the vocabulary's size", settings.vocabulary, 1, std::int64_t{1} << 30);
  checks.between("chunk", settings.chunk, 0, std::numeric_limits<int>::max());
  checks.non_negative("label_smoothing", settings.label_smoothing);
  if (settings.label_smoothing > 1) {
    checks.refuse("label_smoothing is {}, and must be at most 1", settings.label_smoothing);
  }
  checks.non_negative("softcap", settings.softcap);
  checks.non_negative("z_loss", settings.z_loss);
}

/// Where the workspace's parts start, in bytes. cuBLASLt's own comes first.
struct Workspace {
  explicit Workspace(const CrossEntropySettings& settings) {
    check_settings(settings);
    constexpr std::int64_t usual_chunk = 4096;
    // Each chunk rounds the weight's gradient again.
    constexpr std::int64_t most_chunks = 8;
    const std::int64_t usual =
        std::clamp(usual_chunk, pieces(settings.tokens, most_chunks), pieces(settings.tokens, 2));
    const std::int64_t wanted = settings.chunk > 0 ? settings.chunk : usual;
    // A multiple of 8 rows is aligned to 16 bytes, whatever their width.
    chunk = std::min(rounded_up(wanted, 8), settings.tokens);
    stride = rounded_up(settings.vocabulary, 64);
    // A long chunk fills the GPU without the partial sums that cuBLASLt would keep there.
    has_gemms_part = chunk < usual_chunk;
    count = has_gemms_part ? Gemm::workspace_bytes : 0;
    losses = count + 256;
    logits = losses + rounded_up(settings.tokens * std::int64_t{sizeof(float)}, 256);
    size = logits + chunk * stride * element_size(settings.dtype);
  }

  bool has_gemms_part;
  std::size_t count;
  std::size_t losses;
  std::size_t logits;
  std::size_t size;
  /// The rows of the logits, and their stride in elements.
  std::int64_t chunk;
  std::int64_t stride;
};

/// Returns the device.
int check_tensors(const CrossEntropySettings& settings, const CrossEntropyTensors& tensors) {
  const bool has_tokens = settings.tokens > 0;
  if (tensors.divisor != nullptr && settings.reduction != Reduction::mean) {
    checks.refuse("only a mean takes a number to divide by");
  }
  Placement placement(settings.device);
  checks.memory(placement, {"input"}, tensors.input, 16, has_tokens);
  checks.memory(placement, {"weight"}, tensors.weight, 16, true);
  checks.memory(placement, {"labels"}, tensors.labels, sizeof(std::int64_t), has_tokens);
  checks.memory(placement, {"divisor"}, tensors.divisor, sizeof(float), false);
  checks.memory(placement, {"loss"}, tensors.loss, sizeof(float),
                has_tokens || settings.reduction != Reduction::none);
  checks.memory(placement, {"of_loss"}, tensors.of_loss, sizeof(float), false);
  checks.memory(placement, {"of_input"}, tensors.of_input, 16, false);
  checks.memory(placement, {"of_weight"}, tensors.of_weight, 16, false);
  checks.memory(placement, {"workspace"}, tensors.workspace, 256, true);
  return placement.device(settings.stream);
}

/// One call, with its arguments checked.
class Pass {
 public:
  Pass(const CrossEntropySettings& settings, const CrossEntropyTensors& tensors)
      : settings_(settings),
        tensors_(tensors),
        parts_(settings),
        device_(check_tensors(settings, tensors)),
        scope_(device_) {}

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] bool counts() const {
    return settings_.reduction == Reduction::mean && tensors_.divisor == nullptr;
  }
  [[nodiscard]] bool sums() const { return settings_.reduction != Reduction::none; }

  void count_tokens(LazyKernel& kernel) const {
    launch(kernel, 1,
           cross_entropy::CountArguments{labels(), settings_.tokens, settings_.ignore_index,
                                         at<float>(parts_.count)});
  }
  void score_chunks(LazyKernel& kernel) const {
    for (std::int64_t first = 0; first < settings_.tokens; first += parts_.chunk) {
      score_chunk(kernel, first, std::min(parts_.chunk, settings_.tokens - first));
    }
  }
  void sum_losses(LazyKernel& kernel) const {
    launch(kernel, 1,
           cross_entropy::SumArguments{losses(), settings_.tokens, divisor(), tensors_.loss});
  }

 private:
  template <typename T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(tensors_.workspace) + offset);
  }
  [[nodiscard]] const long long* labels() const {
    return reinterpret_cast<const long long*>(tensors_.labels);
  }
  [[nodiscard]] float* losses() const { return sums() ? at<float>(parts_.losses) : tensors_.loss; }
  [[nodiscard]] const float* divisor() const {
    return counts() ? at<float>(parts_.count) : tensors_.divisor;
  }
  [[nodiscard]] bool wants_gradients() const {
    return tensors_.of_input != nullptr || tensors_.of_weight != nullptr;
  }
  /// Only the gradients read the logits a second time.
  [[nodiscard]] int kept_turns() const {
    constexpr std::size_t kernels_own = 1024;
    return wants_gradients()
               ? static_cast<int>((shared_bytes_of(device_) - kernels_own) / turn_bytes)
               : 0;
  }
  [[nodiscard]] std::size_t row_bytes() const {
    return settings_.hidden * element_size(settings_.dtype);
  }

  void launch(LazyKernel& kernel, std::int64_t blocks, const auto& arguments,
              std::size_t shared_bytes = 0) const {
    kernel.on(device_).launch({.grid = blocks,
                               .block = block_threads,
                               .shared_bytes = shared_bytes,
                               .stream = settings_.stream},
                              arguments);
  }

  /// Of the vocabulary.
  struct Part {
    std::int64_t first;
    Gemm::Sizes sizes;
    const void* weight;
    void* logits;
  };

  /// A size that is no multiple of 8, as GPT-2's, makes cuBLASLt up to 50 times slower. So the last
  /// few words have GEMMs of their own.
  void for_each_part(const auto& visit) const {
    const std::int64_t whole = settings_.vocabulary / 8 * 8;
    for (const auto& [first, end] :
         {std::pair<std::int64_t, std::int64_t>(0, whole), {whole, settings_.vocabulary}}) {
      if (end > first) {
        visit(Part{first,
                   {settings_.hidden, end - first, parts_.stride},
                   static_cast<const std::byte*>(tensors_.weight) + first * row_bytes(),
                   at<void>(parts_.logits + first * element_size(settings_.dtype))});
      }
    }
  }

  void score_chunk(LazyKernel& kernel, std::int64_t first, std::int64_t tokens) const {
    const Gemm gemm(device_, settings_.dtype, tokens,
                    parts_.has_gemms_part ? tensors_.workspace : nullptr, settings_.stream);
    const void* input = static_cast<const std::byte*>(tensors_.input) + first * row_bytes();
    const int of_loss_stride = sums() || tensors_.of_loss == nullptr ? 0 : 1;
    for_each_part([&](const Part& part) {
      gemm.forward(part.sizes, part.logits, input, part.weight, nullptr);
    });
    const int turns = kept_turns();
    launch(kernel, tokens,
           cross_entropy::ScoreArguments{.logits = at<void>(parts_.logits),
                                         .stride = parts_.stride,
                                         .labels = labels() + first,
                                         .ignore_index = settings_.ignore_index,
                                         .losses = losses() + first,
                                         .divisor = divisor(),
                                         .of_loss = tensors_.of_loss + first * of_loss_stride,
                                         .of_loss_stride = of_loss_stride,
                                         .vocabulary = static_cast<int>(settings_.vocabulary),
                                         .kept_turns = turns,
                                         .smoothing = static_cast<float>(settings_.label_smoothing),
                                         .softcap = static_cast<float>(settings_.softcap),
                                         .z_loss = static_cast<float>(settings_.z_loss),
                                         .wants_gradients = wants_gradients()},
           std::size_t{turn_bytes} * turns);
    for_each_part([&](const Part& part) {
      if (auto* of_input = static_cast<std::byte*>(tensors_.of_input)) {
        gemm.of_input(part.sizes, of_input + first * row_bytes(), part.logits, part.weight,
                      part.first > 0);
      }
      if (auto* of_weight = static_cast<std::byte*>(tensors_.of_weight)) {
        gemm.of_weight(part.sizes, of_weight + part.first * row_bytes(), part.logits, input,
                       first > 0);
      }
    });
  }

  const CrossEntropySettings& settings_;
  const CrossEntropyTensors& tensors_;
  Workspace parts_;
  int device_;
  DeviceScope scope_;
};

}  // namespace

CrossEntropyLauncher::CrossEntropyLauncher(Module& module)
    : score_(module, "score"),
      rescale_(module, "rescale"),
      count_tokens_(module.kernel("count_tokens")),
      sum_losses_(module.kernel("sum_losses")) {}

std::size_t CrossEntropyLauncher::workspace_bytes(const CrossEntropySettings& settings) {
  return Workspace(settings).size;
}

void CrossEntropyLauncher::run(const CrossEntropySettings& settings,
                               const CrossEntropyTensors& tensors) const {
  const Pass pass(settings, tensors);
  LazyKernel& score = score_[settings.dtype];
  LazyKernel::load_together(std::array{&score, count_tokens_.get(), sum_losses_.get()},
                            pass.device());
  if (pass.counts()) {
    pass.count_tokens(*count_tokens_);
  }
  pass.score_chunks(score);
  if (settings.tokens == 0 && tensors.of_weight != nullptr) {
    rescale(tensors.of_weight, settings.vocabulary * settings.hidden, settings.dtype, nullptr,
            settings.stream, pass.device());
  }
  if (pass.sums()) {
    pass.sum_losses(*sum_losses_);
  }
}

void CrossEntropyLauncher::rescale(void* values, std::int64_t count, DType dtype,
                                   const float* factor, Stream stream, int device) const {
  if (count > 0) {
    const DeviceScope scope(device);
    rescale_[dtype].on(device).launch(
        {.grid = 2 * multiprocessors_of(device), .block = block_threads, .stream = stream},
        cross_entropy::RescaleArguments{values, count, factor});
  }
}

}  // namespace opforge::internal
