#include "python/decoder.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "opforge/decoder.hpp"
#include "python/optimizers/batch.hpp"

namespace opforge::python {
namespace {

/// Reads a dict whose keys are the names of a struct's members. Addresses and enumerators are ints.
/// A member whose key is absent or None keeps its default.
class Members {
 public:
  explicit Members(nb::handle source) : source_(nb::cast<nb::dict>(source)) {}

  template <typename Value>
  const Members& operator()(const char* name, Value& value) const {
    const nb::handle item = PyDict_GetItemString(source_.ptr(), name);
    if (item.is_valid() && !item.is_none()) {
      read(item, value);
    }
    return *this;
  }

  template <typename Value>
  static Value make(nb::handle source) {
    Value value{};
    read(source, value);
    return value;
  }

 private:
  template <typename Value>
  static void read(nb::handle source, Value& value) {
    if constexpr (std::is_pointer_v<Value>) {
      value = std::bit_cast<Value>(nb::cast<std::uintptr_t>(source));
    } else if constexpr (std::is_enum_v<Value>) {
      value = static_cast<Value>(nb::cast<int>(source));
    } else {
      value = nb::cast<Value>(source);
    }
  }
  template <typename Value>
  static void read(nb::handle source, std::optional<Value>& value) {
    read(source, value.emplace());
  }
  template <typename Value>
  static void read(nb::handle source, std::vector<Value>& values) {
    for (const nb::handle item : source) {
      read(item, values.emplace_back());
    }
  }

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a member.
#define OPFORGE_READ(Type) static void read(nb::handle source, Type& value)
#define MEMBER(name) members(#name, value.name)
  // NOLINTEND(bugprone-macro-parentheses)
  OPFORGE_READ(LinearWeights) {
    const Members members(source);
    MEMBER(weight), MEMBER(bias), MEMBER(format), MEMBER(scales), MEMBER(group_size);
  }
  OPFORGE_READ(NormWeights) {
    const Members members(source);
    MEMBER(weight), MEMBER(bias);
  }
  OPFORGE_READ(RotaryFrequencies) {
    const Members members(source);
    MEMBER(frequencies), MEMBER(pairs), MEMBER(factor);
  }
  OPFORGE_READ(DecoderLayer) {
    const Members members(source);
    MEMBER(attention_norm), MEMBER(query), MEMBER(key), MEMBER(value), MEMBER(output);
    MEMBER(query_norm), MEMBER(key_norm), MEMBER(rotary), MEMBER(scale), MEMBER(window);
    MEMBER(mlp_norm), MEMBER(gate), MEMBER(up), MEMBER(down);
    MEMBER(attention_result_norm), MEMBER(mlp_result_norm);
  }
  OPFORGE_READ(LanguageModel) {
    const Members members(source);
    MEMBER(dtype), MEMBER(vocabulary), MEMBER(hidden), MEMBER(intermediate);
    MEMBER(heads), MEMBER(key_heads), MEMBER(head_size), MEMBER(joins_by_head);
    MEMBER(order), MEMBER(activation), MEMBER(norm), MEMBER(epsilon), MEMBER(weight_offset);
    MEMBER(attention_softcap), MEMBER(logit_softcap);
    MEMBER(embedding), MEMBER(embedding_factor), MEMBER(embedding_size);
    MEMBER(project_in), MEMBER(project_out), MEMBER(position_embedding), MEMBER(positions);
    MEMBER(layers), MEMBER(final_norm), MEMBER(head);
  }
  OPFORGE_READ(Sampling) {
    const Members members(source);
    MEMBER(temperature), MEMBER(top_k), MEMBER(top_p), MEMBER(min_p);
    MEMBER(repetition_penalty), MEMBER(seed);
  }
  OPFORGE_READ(GenerationSettings) {
    const Members members(source);
    MEMBER(batch), MEMBER(prompt_length), MEMBER(max_length), MEMBER(min_length);
    MEMBER(sampling), MEMBER(end_tokens), MEMBER(pad_token), MEMBER(device);
  }
  OPFORGE_READ(GenerationTensors) {
    const Members members(source);
    MEMBER(tokens), MEMBER(padding), MEMBER(logits), MEMBER(workspace);
  }
#undef MEMBER
#undef OPFORGE_READ

  nb::dict source_;
};

/// A generation that has not started.
struct Plan {
  Plan(const nb::dict& given_model, const nb::dict& given_settings)
      : model(Members::make<LanguageModel>(given_model)),
        settings(Members::make<GenerationSettings>(given_settings)),
        workspace_bytes(Decoder::workspace_bytes(model, settings)) {}

  [[nodiscard]] Generation start(const nb::dict& given, std::uintptr_t stream) const {
    const auto tensors = Members::make<GenerationTensors>(given);
    const nb::gil_scoped_release released;
    static const auto* const decoder = new Decoder(builder());
    return decoder->start(model, settings, tensors, std::bit_cast<Stream>(stream));
  }

  LanguageModel model;
  GenerationSettings settings;
  std::size_t workspace_bytes;
};

}  // namespace

void bind_decoder(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("step", [](const Generation& self,
                      std::uintptr_t stream) { self.step(std::bit_cast<Stream>(stream)); })
      .def_prop_ro("is_fused", &Generation::is_fused);
  nb::class_<Plan>(module, "GenerationPlan")
      .def(nb::init<const nb::dict&, const nb::dict&>())
      .def_ro("workspace_bytes", &Plan::workspace_bytes)
      .def("start", &Plan::start);
}

}  // namespace opforge::python
