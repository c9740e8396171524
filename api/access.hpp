#pragma once

#include "builder/generate/slot.hpp"
#include "builder/tune/subject.hpp"
#include "opforge/builder.hpp"

namespace opforge::internal {
class Tuner;
}

namespace opforge::detail {

/// What the Python module needs beyond the API, since it learns its arguments' types at run time.
struct OPFORGE_API Access {
  /// The name of the built-in op that `Builder::load` would take this for; empty if it is a path.
  static std::string builtin_meant_by(const std::string& name_or_path);

  /// As JSON (see builder/generate/outline.hpp); empty if the op has none.
  static std::string outline(const Op& op);
  /// Whether it is a .cu file, and so has the standard headers' names without including them.
  static bool is_file(const Op& op);
  static bool has_manifest(const Op& op);
  static Slot variable(const Op& op, std::string_view name);

  static std::string name(const Kernel& kernel);
  /// The device that a launch with these would use.
  static int device_for(int device, Stream stream);
  /// Loads the kernel if need be. The result lasts as long as the kernel.
  static const std::vector<Slot>& parameters(const Kernel& kernel, int device);
  static void launch(const Kernel& kernel, const Launch& config, Arguments arguments);

  /// See builder/tune/tuner.hpp.
  static std::shared_ptr<internal::Tuner> tuner(const Op& op, TuningPlan plan);
  static const TuningSignature& signature(internal::Tuner& tuner, int device);
  static std::optional<std::size_t> known(internal::Tuner& tuner, int device, const TuningKey& key);
  static std::size_t choose(internal::Tuner& tuner, int device, Stream stream, const TuningKey& key,
                            TuningSubject& subject);
  static Kernel candidate(internal::Tuner& tuner, std::size_t number);

  /// See support/waiting.hpp.
  static void set_interruption_check(void (*check)());

  /// See builder/runtime/conversion.hpp.
  static Misfit convert(const Slot& slot, const ArgumentType& given, const void* value,
                        void* destination);
  static bool holds_elements_of(const Slot& slot, const ArgumentType& given);
  static std::string_view name_of(Scalar scalar);
};

}  // namespace opforge::detail
