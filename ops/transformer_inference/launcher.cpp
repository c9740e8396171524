#include "ops/transformer_inference/launcher.hpp"

#include <algorithm>
#include <bit>

#include "ops/transformer_inference/memory.hpp"
#include "ops/transformer_inference/validation.hpp"

namespace opforge::internal {

DecoderLauncher::DecoderLauncher(Session& session)
    : module_(session.module(session.catalog().open_builtin("transformer_inference"))),
      attention_(session),
      quantizer_(session) {}

DecoderKernels DecoderLauncher::kernels_for(const LanguageModel& model, int device) const {
  const char* type = info_of(model.dtype).name;
  const WeightFormat format = quantized_format_of(model);
  constexpr std::array formats = {"plain", "plain", "int8", "int4"};
  const unsigned width = std::max(std::bit_ceil(static_cast<unsigned>(model.head_size)), 64U);
  std::vector<LazyKernel*> all;
  for (const std::string& name :
       {formatted("step<{}, {}, {}>", type, width, formats.at(static_cast<std::size_t>(format))),
        std::string("sample"), formatted("take_rows<{}>", type),
        formatted("finish_product<{}>", type), formatted("place_heads<{}>", type)}) {
    all.push_back(module_->kernel(name).get());
  }
  const auto [shape, features] = attention_for(model, {.max_length = 1}, 1);
  std::ranges::copy(attention_.forward_kernels(shape, features), std::back_inserter(all));
  if (is_quantized(format)) {
    all.push_back(&quantizer_.dequantizer(model.dtype));
  }
  LazyKernel::load_together(all, device);
  return {all[0]->on(device), all[1]->on(device), all[2]->on(device), all[3]->on(device),
          all[4]->on(device), attention_,         quantizer_};
}

}  // namespace opforge::internal
