#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "builder/generate/slot.hpp"
#include "opforge/launch.hpp"

// What the C++ API and the Python module tell the tuner. Their users' functions stay with them.

namespace opforge::detail {

struct TuningPlan {
  struct Axis {
    std::string name;
    /// As C++. The first is the default.
    std::vector<std::string> values;
    bool is_define = false;
  };

  /// Its name, with `{Axis}` wherever an axis is a template argument.
  std::string kernel;
  std::vector<Axis> axes;
  /// These name the kernel's parameters.
  std::vector<std::string> key;
  std::vector<std::string> bucketed;
  std::vector<std::string> scratch;
  /// What is known of the launch's settings, in words that change only if those do.
  std::string settings;
  /// With none, each output's type decides.
  std::optional<double> tolerance;
  double budget_seconds = 0;
};

/// The values of `key`, and then those of `bucketed`.
using TuningKey = std::array<std::int64_t, 8>;

struct TuningSignature {
  /// Only their names and types are filled in. Without an inspector, the names are empty.
  std::vector<Slot> parameters;
  /// The index of each parameter of the key.
  std::vector<std::size_t> key_parameters;
};

/// The call for which a kernel is tuned. Only the calling thread uses it.
class TuningSubject {
 public:
  struct Array {
    const void* data = nullptr;
    std::size_t bytes = 0;
    Scalar scalar = Scalar::any;
    /// The caller says that the kernel writes to it.
    bool is_output = false;
  };
  struct Invocation {
    Launch config;
    /// They last as long as the subject.
    Arguments arguments{};
    /// Those among them whose extents are known.
    std::vector<Array> arrays{};
  };
  struct Filled {
    /// The parameters whose arrays now have the right results.
    std::vector<std::string> names;
    Stream stream = nullptr;
  };

  TuningSubject() = default;
  TuningSubject(const TuningSubject&) = delete;
  TuningSubject& operator=(const TuningSubject&) = delete;
  virtual ~TuningSubject() = default;

  /// The numbers of the candidates that meet the constraints, in ascending order.
  virtual std::vector<std::size_t> allowed(const TuningKey& key) = 0;
  virtual Invocation invocation(std::size_t candidate, const std::vector<Slot>& parameters) = 0;
  /// Its outputs have no elements, so trials would show nothing.
  [[nodiscard]] virtual bool is_empty() const = 0;
  [[nodiscard]] virtual bool has_reference() const = 0;
  /// Queues the reference, which may write to the arrays of these parameters.
  virtual Filled run_reference(const std::vector<std::string>& outputs) = 0;
};

}  // namespace opforge::detail
