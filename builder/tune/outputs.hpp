#pragma once

#include <optional>

#include "builder/runtime/variables.hpp"
#include "builder/tune/stand.hpp"
#include "builder/tune/written_arrays.hpp"

namespace opforge::internal {

/// The memory that candidates write: what it held before, and what it should hold afterwards.
/// It gets its old contents back when this ends.
class Outputs {
 public:
  Outputs(Stand& stand, const detail::TuningPlan& plan) : stand_(stand), plan_(plan) {}
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs();

  /// Call both before a candidate's first run. The first throws if the extent of an array that the
  /// candidate may write is not known.
  void watch(const Artifact& kernel, const detail::TuningSubject::Invocation& invocation);
  void watch(std::span<const Variables::Region> variables);

  /// Gives back their old contents to those that the candidate may read.
  void prepare(const Slots& parameters);

  /// `run` queues the candidate and waits for it. Returns what is wrong with its results, if
  /// anything. Until one has passed, it sets the standard for what the reference does not give.
  std::string judge(const Slots& parameters, const std::function<void()>& run,
                    detail::TuningSubject& subject);

 private:
  struct Output : WrittenArray {
    bool is_from_reference = false;
    bool is_changed = false;
    std::unique_ptr<DeviceMemory> original;
    /// Null while that is the original.
    std::unique_ptr<DeviceMemory> expected;
    double typical_magnitude = 0;
    /// How many elements the standard leaves alone; nothing if it cannot bear poison.
    std::optional<std::uint64_t> unwritten;

    [[nodiscard]] bool is_write_only(const Slots& parameters) const {
      return only_parameter && parameters[*only_parameter].is_write_only;
    }
  };

  void add(const WrittenArray& array);
  void restore(Output& output);
  void restore_all();
  void expect_present(Output& output);
  void ask_reference(detail::TuningSubject& subject);
  std::string set_standard(const Slots& parameters, const std::function<void()>& run);
  /// Runs it from the old contents, with poison in the outputs that `is_poisoned` picks.
  void run_afresh(const std::function<bool(const Output&)>& is_poisoned,
                  const std::function<void()>& run);
  tune::Verdict compare(const Output& output, bool is_poisoned);
  std::string complaint(const Output& output, const tune::Verdict& verdict);

  Stand& stand_;
  const detail::TuningPlan& plan_;
  std::vector<Output> outputs_;
  bool has_asked_reference_ = false;
  bool has_standard_ = false;
};

}  // namespace opforge::internal
