#pragma once

#include <functional>
#include <memory>
#include <memory_resource>
#include <span>

#include "opforge/launch.hpp"
#include "ops/call/declaration.hpp"
#include "ops/call/size.hpp"

// What a binding hands to a declared function, and what it does for it.

namespace opforge::internal {

using Sizes = std::span<const Size>;

/// A tensor of the framework's. It lasts for one call.
struct View {
  /// Devices other than GPUs, which go by their ordinals.
  static constexpr int on_host = -1;
  static constexpr int elsewhere = -2;

  /// How the framework knows it.
  void* handle = nullptr;
  void* data = nullptr;
  Sizes sizes;
  /// In elements. A dry call has none.
  std::span<const std::int64_t> strides;
  Element element = Element::other;
  int device = on_host;
  bool contiguous = true;
  /// Its values are not what its memory holds, as with PyTorch's negative bit.
  bool is_lazy = false;
};

/// The value of one parameter. Its kind says which member counts.
struct Argument {
  const Parameter* parameter = nullptr;
  bool given = false;
  View tensor;
  /// The caller's own tensor, if `tensor` is a copy of it.
  void* original = nullptr;
  /// Also a flag, or a dtype's Element.
  std::int64_t integer = 0;
  std::span<const std::int64_t> integers;
  double real = 0;
  std::string_view text;
  std::shared_ptr<void> object;
};

/// The caller's side of one call.
class Framework {
 public:
  /// A dry call has tensors with no memory. It checks them, and gives results of the right shapes.
  [[nodiscard]] virtual bool is_dry() const = 0;
  /// What is allocated from it lasts for the call.
  virtual std::pmr::memory_resource& memory() = 0;

  /// A contiguous tensor on the device of `like`. `sizes` last for the call.
  virtual View allocate(Sizes sizes, Element element, const View& like, bool zeroed) = 0;
  /// A contiguous copy of the tensor's values, broadcast to the view's sizes.
  virtual View copy(const View& view) = 0;
  virtual void copy_back(void* original, const View& copy) = 0;
  /// Tells autograd that a kernel has written the tensor.
  virtual void mark_written(void* handle) = 0;

  virtual Stream stream(int device) = 0;
  /// Lets the caller's other threads run meanwhile, so `work` must not use the framework.
  virtual void run(const std::function<void()>& work) = 0;

  // For messages.
  virtual std::string name_of(Element element) = 0;
  virtual std::string dtype_of(const View& view) = 0;
  virtual std::string device_of(const View& view) = 0;
  /// Throws the framework's error for an argument of the wrong type.
  [[noreturn]] virtual void refuse_type(const std::string& message) = 0;

 protected:
  ~Framework() = default;
};

/// Room for `count` values, until the call ends.
template <typename T>
std::span<T> room_for(std::size_t count, Framework& framework) {
  T* start = std::pmr::polymorphic_allocator<T>(&framework.memory()).allocate(count);
  std::uninitialized_value_construct_n(start, count);
  return {start, count};
}

}  // namespace opforge::internal
