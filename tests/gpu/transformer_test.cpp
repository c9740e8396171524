#include <algorithm>
#include <random>

#include "ops/host/dtypes.hpp"
#include "ops/transformer/validation.hpp"
#include "tests/gpu/guarded.hpp"

// The layer's results are compared with float64 in tests/pytorch, and by `report --verify`.

namespace opforge::internal {
namespace {

/// Both passes over random inputs, with a padding mask and both dropouts. The exact GELU is never
/// cuBLASLt's, so it has the same bits when it is recomputed.
class LayerProblem {
 public:
  LayerProblem(const LayerShape& shape, bool may_overwrite_saved)
      : shape_(shape),
        overwrites_(may_overwrite_saved),
        saved_(TransformerLayer::saved_bytes(shape)),
        forward_space_(TransformerLayer::forward_workspace_bytes(shape)),
        backward_space_(TransformerLayer::backward_workspace_bytes(shape, may_overwrite_saved)) {
    for (const auto& parameter : parameters_of<void*>(shape, {})) {
      add(parameter.count, 0.05);
    }
    add(shape.batch * shape.length * shape.hidden, 1);
    add(shape.batch * shape.length * shape.hidden, 1);
    std::vector<float> mask(shape.batch * shape.length);
    mask.back() = -10000;
    mask_ = on_gpu(mask);
  }

  [[nodiscard]] LayerTensors tensors() const {
    return {inputs_[12].data<void>(),
            weights<const void*>([&](int index) { return inputs_[index].data<void>(); }),
            saved_.data(), forward_space_.data()};
  }
  [[nodiscard]] const Guarded& output() const { return results_[13]; }

  void queue(const TransformerLayer& layer, Stream stream = nullptr) const {
    const LayerOptions options{.attention = {.key_bias = mask_.data<float>(),
                                             .dropout = 0.1,
                                             .device_seed = seed_.data<std::uint64_t>(),
                                             .stream = stream},
                               .hidden_dropout = 0.1,
                               .exact_gelu = true};
    LayerTensors given = tensors();
    layer.forward(shape_, given, output().data(), options);
    given.workspace = backward_space_.data();
    layer.backward(shape_, given,
                   {inputs_[13].data<void>(), results_[12].data(),
                    weights<void*>([&](int index) { return results_[index].data(); }), overwrites_},
                   options);
  }

  /// The 13 gradients and the output, which must be whole, with nothing written beside them.
  [[nodiscard]] std::vector<Bytes> results() const {
    for (const Guarded* memory : {&saved_, &forward_space_, &backward_space_}) {
      EXPECT_TRUE(memory->is_guard_whole());
    }
    std::vector<Bytes> all;
    for (const Guarded& result : results_) {
      EXPECT_TRUE(result.is_guard_whole());
      EXPECT_TRUE(
          std::ranges::all_of(decode_elements(all.emplace_back(result.read()), shape_.dtype),
                              [](double value) { return std::isfinite(value); }));
    }
    return all;
  }

 private:
  void add(std::int64_t count, double deviation) {
    std::mt19937 generator(inputs_.size());
    std::normal_distribution<double> normal(0, deviation);
    std::vector<double> values(count);
    std::ranges::generate(values, [&] { return normal(generator); });
    inputs_.push_back(on_gpu(encode_elements(values, shape_.dtype)));
    results_.emplace_back(count * element_size(shape_.dtype));
  }

  template <typename Pointer, typename At>
  static LayerWeights<Pointer> weights(const At& at) {
    return {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10), at(11)};
  }

  LayerShape shape_;
  bool overwrites_;
  Guarded saved_;
  Guarded forward_space_;
  Guarded backward_space_;
  DeviceBuffer seed_ = on_gpu<std::uint64_t>({7});
  DeviceBuffer mask_{0};
  /// The parameters, the input, and the output's gradient.
  std::vector<DeviceBuffer> inputs_;
  std::vector<Guarded> results_;
};

using LayerOnGpu = GpuTest;

TEST_F(LayerOnGpu, EveryWayToSaveMemoryStaysWithinItAndChangesNoBit) {
  const TransformerLayer layer;
  for (LayerShape shape :
       {LayerShape{3, 21, 160, 2, 640, DType::fp16}, LayerShape{15, 150, 64, 2, 328, DType::fp16},
        LayerShape{2, 50, 288, 9, 72, DType::fp32}}) {
    for (const bool is_pre : {true, false}) {
      shape.pre_layer_norm = is_pre;
      std::vector<Bytes> first;
      for (int flags = 0; flags < 8; ++flags) {
        SCOPED_TRACE(formatted("hidden {}, pre-LN {}, flags {}", shape.hidden, is_pre, flags));
        shape.recompute_norms = (flags & 1) != 0;
        shape.recompute_gelu = (flags & 2) != 0;
        const LayerProblem problem(shape, (flags & 4) != 0);
        problem.queue(layer);
        if (flags == 0) {
          first = problem.results();
        } else {
          EXPECT_TRUE(problem.results() == first);
        }
      }
    }
  }
}

TEST_F(LayerOnGpu, AGraphGivesWhatPlainCallsGive) {
  const TransformerLayer layer;
  const LayerShape shape{3, 21, 160, 2, 640};
  const LayerProblem plain(shape, true);
  plain.queue(layer);
  const LayerProblem replayed(shape, true);
  const Graph graph([&](Stream stream) { replayed.queue(layer, stream); });
  graph.replay();
  graph.replay();
  EXPECT_TRUE(replayed.results() == plain.results());
}

TEST_F(LayerOnGpu, AWrongCallIsRefusedAndWritesNothing) {
  const LayerShape shape{3, 21, 160, 2, 640};
  const LayerProblem problem(shape, true);
  const auto refusal = [&](const LayerTensors& tensors, const LayerOptions& options) {
    return message_of(ErrorCode::invalid_argument, [&] {
      TransformerLayer().forward(shape, tensors, problem.output().data(), options);
    });
  };
  LayerTensors tensors = problem.tensors();
  EXPECT_THAT(refusal(tensors, {.hidden_dropout = 0.5}), HasSubstr("device_seed"));
  EXPECT_THAT(refusal(tensors, {.attention = {.dropout = 1}}), HasSubstr("dropout is 1"));
  tensors.weights.inter_b = nullptr;
  EXPECT_THAT(refusal(tensors, {}), HasSubstr("inter_b is null"));
  EXPECT_TRUE(problem.output().is_untouched_from(0));
}

}  // namespace
}  // namespace opforge::internal
