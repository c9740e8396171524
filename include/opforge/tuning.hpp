#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "opforge/builder.hpp"

namespace opforge {

/// One thing to choose, and the values that it may take. The first is the default.
struct TuningAxis {
  std::string name;
  std::vector<TemplateArgument> values;
};

/// One value on each axis, for one launch. It lasts only for the call that is given it.
class Choice {
 public:
  /// The value of an axis, or of an integer argument by its parameter's name.
  virtual std::int64_t operator[](std::string_view name) const = 0;
  /// The value of an axis, as C++.
  [[nodiscard]] virtual std::string_view text(std::string_view axis) const = 0;

 protected:
  ~Choice() = default;
};

/// The candidates are all combinations of the values of `axes` and `defines`.
struct TuningSpace {
  /// An axis is a template argument wherever the kernel's name has it in braces.
  std::vector<TuningAxis> axes{};
  /// Each of these is a macro.
  std::vector<TuningAxis> defines{};
  /// False leaves a candidate out. Of the arguments it sees only the key's, as they are rounded.
  std::function<bool(const Choice&)> where{};
  /// Gives the grid, the block and the rest, at every launch. Its stream and device are not used.
  std::function<Launch(const Choice&)> launch{};
  /// The integer parameters that the best choice depends on. Each set of values is tuned once.
  std::vector<std::string> key{};
  /// The same, with each value rounded up to a power of two.
  std::vector<std::string> bucketed{};
  /// The parameters whose arrays may differ between candidates.
  std::vector<std::string> scratch{};
  /// The relative error that a candidate's results may have. By default their type decides.
  std::optional<double> tolerance{};
  /// For each key.
  double budget_seconds = 60;
};

/// An array that a kernel may write to.
class TunedOutput {
 public:
  /// `count` is in elements, or in bytes for a `void*`.
  template <typename T>
  TunedOutput(T* start, std::size_t count)
      : data_(start),
        bytes_(count * sizeof(std::conditional_t<std::is_void_v<T>, char, T>)),
        scalar_(detail::scalar_of<T>()) {}

 private:
  friend class TunedKernel;

  const void* data_;
  std::size_t bytes_;
  detail::Scalar scalar_;
};

struct TunedLaunch {
  /// Trials restore these and compare them, so all must be listed.
  std::vector<TunedOutput> outputs{};
  Stream stream = nullptr;
  int device = infer_device;
  /// Writes the right results to the outputs, on `stream`. Without it, the default's are right.
  std::function<void()> reference{};
};

/// A kernel that launches the fastest of its candidates. Copies share it, and so may threads.
class OPFORGE_API TunedKernel {
 public:
  /// `kernel` is a name such as `softmax<float, {Threads}>`.
  TunedKernel(const Op& op, std::string kernel, TuningSpace space);

  /// As `Kernel::launch`. The first launch with a key looks for a stored choice. If there is none,
  /// it tunes, and waits for the stream to do so.
  template <typename... Args>
  void launch(const TunedLaunch& config, const Args&... arguments) const {
    detail::with_arguments([&](detail::Arguments view) { launch_erased(config, view); },
                           arguments...);
  }

  /// Each axis's value for that launch. It tunes if need be, and leaves the arguments as they were.
  template <typename... Args>
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  std::map<std::string, std::string> choose(const TunedLaunch& config,
                                            const Args&... arguments) const {
    std::map<std::string, std::string> choice;
    detail::with_arguments([&](detail::Arguments view) { choice = choose_erased(config, view); },
                           arguments...);
    return choice;
  }

 private:
  struct State;
  class Call;

  void launch_erased(const TunedLaunch& config, detail::Arguments arguments) const;
  [[nodiscard]] std::map<std::string, std::string> choose_erased(const TunedLaunch& config,
                                                                 detail::Arguments arguments) const;

  std::shared_ptr<State> state_;
};

}  // namespace opforge
