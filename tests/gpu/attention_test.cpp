#include <random>
#include <utility>

#include "ops/attention/reference.hpp"
#include "ops/host/dtypes.hpp"
#include "tests/gpu/gpu_test.hpp"

namespace opforge::internal {
namespace {

constexpr int batch = 2;
constexpr int heads = 2;
constexpr int length = 203;

/// Four tensors, packed as [batch, length, 4, heads, size], with poison after each head's elements
/// and after each sequence.
class Packed {
 public:
  Packed(int size, DType dtype)
      : size_(size), dtype_(dtype), values_(index_of(0, batch * heads, 0), NAN) {}

  void randomise() {
    std::mt19937 generator(1);
    std::normal_distribution<double> normal;
    for (int which = 0; which < 4; ++which) {
      for (int plane = 0; plane < batch * heads; ++plane) {
        for (int element = 0; element < length * size_; ++element) {
          values_[index_of(which, plane, element)] = normal(generator);
        }
      }
    }
  }
  void upload() { buffer_ = on_gpu(encode_elements(values_, dtype_)); }
  void download() {
    values_ = decode_elements(from_gpu<std::byte>(buffer_, values_.size() * bytes()), dtype_);
  }

  [[nodiscard]] HeadTensor tensor(int which, int first_of_batch = 0) const {
    return {buffer_.data<std::byte>() + index_of(which, first_of_batch * heads, 0) * bytes(),
            index_of(0, heads, 0), index_of(0, 1, 0), index_of(0, 0, size_)};
  }
  [[nodiscard]] std::vector<double> head(int which, int plane) const {
    std::vector<double> values(length * size_);
    for (int element = 0; element < length * size_; ++element) {
      values[element] = values_[index_of(which, plane, element)];
    }
    return values;
  }
  [[nodiscard]] std::int64_t numbers() const {
    return std::ranges::count_if(values_, [](double value) { return !std::isnan(value); });
  }

 private:
  [[nodiscard]] std::size_t bytes() const { return element_size(dtype_); }
  [[nodiscard]] std::int64_t index_of(int which, int plane, int element) const {
    const std::int64_t token = plane / heads * (length + 3) + element / size_;
    return ((token * 4 + which) * heads + plane % heads) * (size_ + 8) + element % size_;
  }

  int size_;
  DType dtype_;
  std::vector<double> values_;
  DeviceBuffer buffer_{0};
};

/// Both passes over random inputs.
struct Problem {
  AttentionShape shape;
  Packed inputs;
  Packed results;
  DeviceBuffer saved;
  DeviceBuffer workspace;

  Problem(int size, DType dtype)
      : shape{batch, heads, length, length, size, dtype},
        inputs(size, dtype),
        results(size, dtype),
        saved(Attention::saved_floats(shape) * sizeof(float)),
        workspace(Attention::workspace_floats(shape) * sizeof(float)) {
    inputs.randomise();
    inputs.upload();
    inputs.download();
    results.upload();
  }

  [[nodiscard]] AttentionTensors tensors() const {
    return {inputs.tensor(0), inputs.tensor(1), inputs.tensor(2), results.tensor(0),
            saved.data<float>()};
  }

  void queue(const Attention& attention, const AttentionOptions& options) const {
    attention.forward(shape, tensors(), options);
    attention.backward(shape, tensors(),
                       {inputs.tensor(3), results.tensor(1), results.tensor(2), results.tensor(3),
                        workspace.data<float>()},
                       options);
  }

  void expect_right(const std::function<bool(int, int)>& attends) {
    results.download();
    EXPECT_EQ(results.numbers(), inputs.numbers()) << "too little was written, or too much";
    for (int plane = 0; plane < batch * heads; ++plane) {
      const auto expected =
          reference_attention({inputs.head(0, plane), inputs.head(1, plane), inputs.head(2, plane),
                               inputs.head(3, plane)},
                              length, static_cast<int>(shape.head_size), shape.dtype, attends);
      for (int which = 0; which < 4; ++which) {
        const std::vector<double> actual = results.head(which, plane);
        for (std::size_t index = 0; index < actual.size(); ++index) {
          ASSERT_TRUE(expected[which][index].admits(actual[index]))
              << info_of(shape.dtype).name << ", size " << shape.head_size << ", result " << which
              << ", plane " << plane << ", element " << index;
        }
      }
    }
  }
};

using AttentionOnGpu = GpuTest;

TEST_F(AttentionOnGpu, PackedTensorsAreRightAndTheirGapsAreLeftAlone) {
  const Attention attention;
  for (const auto& [size, dtype] : {std::pair(40, DType::fp16), std::pair(72, DType::bf16),
                                    std::pair(136, DType::fp16), std::pair(24, DType::fp32)}) {
    Problem problem(size, dtype);
    problem.queue(attention, {});
    problem.expect_right([](int, int) { return true; });
  }
}

TEST_F(AttentionOnGpu, AGraphKeepsALayoutThatIsMadeAndDroppedInItsCapture) {
  const std::vector<std::uint8_t> blocks = {1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1};
  Problem problem(40, DType::fp16);
  const Graph graph([&](Stream stream) {
    problem.queue(Attention(),
                  {.layout = Layout(blocks, 1, 4, 4, 64), .causal = true, .stream = stream});
  });
  // Its schedule would take the first one's place, were that free.
  Problem(40, DType::fp16)
      .queue(Attention(), {.layout = Layout(std::vector<std::uint8_t>(16, 1), 1, 4, 4, 64)});
  graph.replay();
  graph.replay();
  problem.expect_right(
      [&](int query, int key) { return key <= query && blocks[query / 64 * 4 + key / 64] != 0; });
}

TEST_F(AttentionOnGpu, PackedSequencesWithAWindowAreRight) {
  Problem problem(40, DType::bf16);
  const DeviceBuffer starts = on_gpu(std::vector<std::int32_t>{0, 70, length});
  AttentionShape shape = problem.shape;
  shape.batch = 1;
  const AttentionOptions options{.causal = true};
  AttentionFeatures features{
      .window_left = 50, .packed = {{starts.data<std::int32_t>(), starts.data<std::int32_t>(), 2}}};
  const AttentionBuffers floats = Attention::buffers(shape, options, features);
  const DeviceBuffer saved(floats.saved * sizeof(float));
  const DeviceBuffer scratch(floats.scratch * sizeof(float));
  const DeviceBuffer workspace(floats.workspace * sizeof(float));
  features.scratch = scratch.data<float>();
  const Attention attention;
  for (int element = 0; element < batch; ++element) {
    const auto input = [&](int which) { return problem.inputs.tensor(which, element); };
    const auto result = [&](int which) { return problem.results.tensor(which, element); };
    const AttentionTensors tensors{input(0), input(1), input(2), result(0), saved.data<float>()};
    attention.forward(shape, tensors, options, features);
    attention.backward(shape, tensors,
                       {input(3), result(1), result(2), result(3), workspace.data<float>()},
                       options, features);
  }
  problem.expect_right([](int query, int key) {
    return key <= query && key >= query - 50 && (key < 70) == (query < 70);
  });
}

TEST_F(AttentionOnGpu, QueriesAttendToTheTokensThatWereAppendedToACache) {
  Problem problem(40, DType::fp16);
  Packed cache(40, DType::fp16);
  cache.upload();
  const DeviceBuffer lengths = on_gpu(std::vector<std::int32_t>(batch));
  const DeviceBuffer slots = on_gpu(std::vector<std::int32_t>{1, 0});
  const AttentionFeatures features{.cache = {{.count = batch,
                                              .lengths = lengths.data<std::int32_t>(),
                                              .appended = length,
                                              .slots = slots.data<std::int32_t>()}}};
  const Attention attention;
  problem.queue(attention, {});
  AttentionTensors tensors = problem.tensors();
  const NewTokens tokens{std::exchange(tensors.k, cache.tensor(1)),
                         std::exchange(tensors.v, cache.tensor(2))};
  tensors.out = cache.tensor(0);
  attention.append(problem.shape, tensors, tokens, {}, features);
  attention.forward(problem.shape, tensors, {}, features);
  cache.download();
  problem.results.download();
  EXPECT_EQ(cache.head(1, 0), problem.inputs.head(1, heads));
  EXPECT_EQ(cache.head(0, 1), problem.results.head(0, 1));
  EXPECT_EQ(cache.numbers(), problem.inputs.numbers() / 4 * 3);
}

TEST_F(AttentionOnGpu, AWrongCallIsRefusedAndWritesNothing) {
  const Attention attention;
  Problem problem(40, DType::fp16);
  AttentionTensors tensors = problem.tensors();
  tensors.k.token_stride += 4;
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { attention.forward(problem.shape, tensors); }),
      HasSubstr("k has the strides"));
  tensors = problem.tensors();
  tensors.saved = nullptr;
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { attention.forward(problem.shape, tensors); }),
      HasSubstr("saved is null"));
  EXPECT_THAT(
      message_of(ErrorCode::invalid_argument, [&] { problem.queue(attention, {.dropout = 0.5}); }),
      HasSubstr("device_seed"));
  problem.results.download();
  EXPECT_EQ(problem.results.numbers(), 0);
}

}  // namespace
}  // namespace opforge::internal
