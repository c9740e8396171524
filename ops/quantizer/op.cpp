#include "ops/folder.hpp"
#include "ops/quantizer/launcher.hpp"

namespace opforge::internal {
namespace {

/// Requires that `groups` cuts `count` elements into equal parts.
void check_groups(const IntegerMember& groups, Size count) {
  if (groups.value() == 0 && count != 0) {
    Call::refuse("{} is 0, and must be at least 1", groups.name());
  }
  if (groups.value() > 0 && count % groups.value() != 0) {
    Call::refuse("{} is {}, and must divide the {} elements", groups.name(), groups.value(),
                 count.text());
  }
}

void check_count(const TensorMember& tensor, Size count) {
  if (tensor.count() != count) {
    Call::refuse("{} has {} elements, and must have {}", tensor.name(), tensor.count().text(),
                 count.text());
  }
}

Quantization format_of(std::int64_t groups, Size count, std::int64_t bits, bool asymmetric) {
  return {groups, count.value() / std::max<std::int64_t>(groups, 1), static_cast<int>(bits),
          asymmetric};
}

/// The tensor's shape with its last dimension scaled. `reason` says why it must divide.
std::vector<Size> scaled_shape(const TensorMember& tensor, std::int64_t factor,
                               std::int64_t divisor, const char* reason) {
  std::vector<Size> shape(tensor.sizes().begin(), tensor.sizes().end());
  if (factor == divisor) {
    return shape;
  }
  if (shape.empty()) {
    shape.emplace_back(1);
  }
  if (shape.back() % divisor != 0) {
    Call::refuse("{} is {}, and {} its last dimension must be a multiple of {}", tensor.name(),
                 text_of(tensor.sizes()), reason, divisor);
  }
  shape.back() = shape.back() / divisor * factor;
  return shape;
}

void launch(Call& call, QuantizeJob job) {
  if (job.output_format.group_size > 0) {
    job.workspace = call.workspace(4 * QuantizerLauncher::workspace_words(job));
    call.launch<QuantizerLauncher>([&](const QuantizerLauncher& launcher) {
      launcher.quantize(job, call.device(), call.stream());
    });
  }
}

void launch(Call& call, const DequantizeJob& job) {
  if (job.format.group_size > 0) {
    call.launch<QuantizerLauncher>([&](const QuantizerLauncher& launcher) {
      launcher.dequantize(job, call.device(), call.stream());
    });
  }
}

/// How codes are packed.
struct Packing {
  Integer<"bits", least_int> bits;
  Integer<"quant_type", least_int> quant_type;

  void check(const Call& call) const {
    if (bits != 4 && bits != 8) {
      Call::refuse("bits is {}, and must be 4 or 8", bits.value());
    }
    if (quant_type != 0 && quant_type != 1) {
      call.refuse_type(
          formatted("quant_type is {}, and must be Symmetric or Asymmetric", quant_type.value()));
    }
  }
  [[nodiscard]] std::int64_t per_byte() const { return 8 / bits; }
  [[nodiscard]] std::int64_t params_per_group() const { return 1 + quant_type; }
  [[nodiscard]] Quantization format(std::int64_t groups, Size count) const {
    return format_of(groups, count, bits, quant_type == 1);
  }
};

/// LoCo's error, which is added before rounding, and then updated.
struct Feedback {
  InOut<"error_feedback: float[...]"> error;
  Real<"err_beta"> decay;

  void add_to(QuantizeJob& job, Size count) const {
    check_count(error, count);
    if (const bool is_share = decay >= 0 && decay <= 1; !is_share) {
      Call::refuse("err_beta is {}, and must be from 0 to 1", decay.value());
    }
    job.error = error.data();
    job.error_dtype = error.dtype();
    job.error_decay = static_cast<float>(decay);
  }
};

/// For an empty input, the params are left for the caller to fill.
struct Packed {
  Out<"codes: int8[...]"> codes;
  Out<"params: fp32[...]"> params;

  /// Does the job, whose result has `count` numbers.
  void make(Call& call, QuantizeJob job, const Packing& packing, std::int64_t groups, Size count,
            Sizes shape) const {
    call.allocate(codes, shape);
    call.allocate(params, {groups, packing.params_per_group()});
    if (!call.is_dry()) {
      job.output_format = packing.format(groups, count);
      job.output = codes.data();
      job.params = params.data<float>();
      launch(call, job);
    }
  }
};

struct FakeQuantize {
  InOut<"input: float[...]"> input;
  Integer<"groups"> groups;
  Integer<"bits", 1, 24> bits;
  Flag<"asymmetric"> asymmetric;
  /// For stochastic rounding.
  In<"seed?: int64[1] unaligned"> seed;

  void run(Call& call) const {
    check_groups(groups, input.count());
    if (!call.is_dry()) {
      launch(call, QuantizeJob{.output_format = format_of(groups, input.count(), bits, asymmetric),
                               .output = input.data(),
                               .input = input.data(),
                               .dtype = input.dtype(),
                               .seed = seed.data<std::uint64_t>()});
    }
  }
};

struct Quantize {
  In<"input: float[...]"> input;
  Integer<"groups"> groups;
  Packing packing;
  Packed result;

  void run(Call& call) const {
    packing.check(call);
    check_groups(groups, input.count());
    result.make(call, {.input = input.data(), .dtype = input.dtype()}, packing, groups,
                input.count(), scaled_shape(input, 1, packing.per_byte(), "for 4 bits"));
  }
};

struct Swizzle {
  In<"input: float[...]"> input;
  Integer<"groups"> groups;
  Packing packing;
  Integer<"pipeline_size", 1> stages;
  Integer<"nodes", 1> nodes;
  Integer<"devices_per_node", 1> devices;
  Packed result;

  void run(Call& call, const Feedback* feedback = nullptr) const {
    packing.check(call);
    const Size count = input.count();
    check_groups(groups, count);
    if (const std::int64_t ranks = nodes * devices;
        groups % ranks != 0 || groups / ranks % stages != 0) {
      Call::refuse(
          "groups is {}, and must be a multiple of pipeline_size * nodes * devices_per_node, "
          "which is {} * {} * {}",
          groups.value(), stages.value(), nodes.value(), devices.value());
    }
    if (count % packing.per_byte() != 0) {
      Call::refuse("input has {} elements, and for 4 bits must have an even number", count.text());
    }
    QuantizeJob job{.input = input.data(),
                    .dtype = input.dtype(),
                    .stages = static_cast<int>(stages),
                    .nodes = static_cast<int>(nodes),
                    .devices = static_cast<int>(devices)};
    if (feedback != nullptr) {
      feedback->add_to(job, count);
    }
    result.make(call, job, packing, groups, count, std::array{count / packing.per_byte()});
  }
};

/// What `Packed` gave.
struct Codes {
  In<"input: int8|uint8[...]"> codes;
  In<"params: fp32[...] unaligned"> params;

  /// Returns how many numbers they stand for.
  [[nodiscard]] Size check(const Call& call, const Packing& packing,
                           const IntegerMember& groups) const {
    packing.check(call);
    const Size count = codes.count() * packing.per_byte();
    check_groups(groups, count);
    check_count(params, groups * packing.params_per_group());
    return count;
  }
};

struct Reduce {
  Codes input;
  Integer<"in_groups"> in_groups;
  Integer<"out_groups"> out_groups;
  Packing packing;
  Integer<"devices_per_node", 1, 1 << 16> parts;
  Packed result;

  void run(Call& call, const Feedback* feedback = nullptr) const {
    const Size in_count = input.check(call, packing, in_groups);
    const std::vector<Size> shape = scaled_shape(input.codes, 1, parts, "for devices_per_node");
    const Size count = in_count / parts.value();
    check_groups(out_groups, count);
    QuantizeJob job{
        .input = input.codes.data(),
        .parts = static_cast<int>(parts),
        .input_params = input.params.data<float>(),
        .input_group_size = call.is_dry() ? 0 : packing.format(in_groups, in_count).group_size};
    if (feedback != nullptr) {
      feedback->add_to(job, count);
    }
    result.make(call, job, packing, out_groups, count, shape);
  }
};

template <typename Function>
struct WithFeedback {
  Feedback feedback;
  Function function;

  void run(Call& call) const { function.run(call, &feedback); }
};

struct Dequantize {
  Codes input;
  Integer<"groups"> groups;
  Packing packing;
  FloatType<"dtype"> dtype;
  Out<"values: float[...]"> values;

  void run(Call& call) const {
    const Size count = input.check(call, packing, groups);
    call.allocate(values, scaled_shape(input.codes, packing.per_byte(), 1, ""),
                  {.dtype = dtype.value()});
    if (!call.is_dry()) {
      launch(call, DequantizeJob{.format = packing.format(groups, count),
                                 .output = values.data(),
                                 .dtype = dtype,
                                 .input = input.codes.data(),
                                 .params = input.params.data()});
    }
  }
};

template <int Bits>
struct DequantizeUnsigned {
  In<"input: int8|uint8[...]"> input;
  In<"scales: fp16[...] unaligned"> scales;
  In<"minimums: fp16[...] unaligned"> minimums;
  Integer<"groups"> groups;
  Integer<"group_size", 0, largest_integer> group_size;
  Out<"values: fp16[...]"> values;

  void run(Call& call) const {
    const Size count = input.count() * (8 / Bits);
    check_groups(groups, count);
    if (const Size found = count / std::max<std::int64_t>(groups, 1); found != group_size.value()) {
      Call::refuse("group_size is {}, and input has {} groups of {}", group_size.value(),
                   groups.value(), found.text());
    }
    check_count(scales, groups.value());
    check_count(minimums, groups.value());
    call.allocate(values, {groups.value(), group_size.value()});
    launch(call, DequantizeJob{.format = {groups, group_size, Bits},
                               .output = values.data(),
                               .dtype = DType::fp16,
                               .input = input.data(),
                               .params = scales.data(),
                               .minimums = minimums.data()});
  }
};

}  // namespace

OpFolder quantizer_folder() {
  return {.ops = {{.name = "quantizer",
                   .build_variable = "DS_BUILD_QUANTIZER",
                   .self_check = check_quantizer,
                   .reserves_name = true}},
          .functions = {{"fake_quantize", declare<FakeQuantize>},
                        {"quantize", declare<Quantize>},
                        {"swizzle_quant", declare<Swizzle>},
                        {"loco_swizzle_quant", declare<WithFeedback<Swizzle>>},
                        {"quantized_reduction", declare<Reduce>},
                        {"loco_quantized_reduction", declare<WithFeedback<Reduce>>},
                        {"dequantize", declare<Dequantize>},
                        {"dequantize_uint4", declare<DequantizeUnsigned<4>>},
                        {"dequantize_uint8", declare<DequantizeUnsigned<8>>}}};
}

}  // namespace opforge::internal
