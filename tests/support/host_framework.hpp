#pragma once

#include <array>
#include <deque>
#include <stdexcept>

#include "ops/call/declare.hpp"

namespace opforge::internal {

/// A framework whose tensors lie in host memory, whatever device they name. It lists what it is
/// asked to do. A tensor's handle is its name.
class HostFramework final : public Framework {
 public:
  using Numbers = std::vector<std::int64_t>;

  /// Contiguous, and on the first GPU.
  View tensor(const std::string& name, const Numbers& shape, Element element = Element::fp16) {
    const std::span sizes = room_for<Size>(shape.size(), *this);
    const std::span strides = room_for<std::int64_t>(shape.size(), *this);
    std::int64_t count = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      sizes[axis] = shape[axis];
      strides[axis] = count;
      count *= shape[axis];
    }
    return {.handle = &names_.emplace_back(name),
            .data = memory_.allocate(8 * count + 16, 256),
            .sizes = sizes,
            .strides = strides,
            .element = element,
            .device = 0};
  }

  /// Calls the function with these tensors, in order. One with no handle is not given.
  template <typename Function>
  std::vector<Argument> call(std::initializer_list<View> tensors) {
    const Declaration& function = functions_.emplace_back(declare<Function>("tested"));
    std::vector<Argument> arguments;
    for (const Parameter& parameter : function.parameters) {
      const View view =
          arguments.size() < tensors.size() ? tensors.begin()[arguments.size()] : View{};
      arguments.push_back(
          {.parameter = &parameter, .given = view.handle != nullptr, .tensor = view});
    }
    Call::make(function, *this, arguments);
    return arguments;
  }

  static const std::string& name_behind(void* handle) { return *static_cast<std::string*>(handle); }

  [[nodiscard]] bool is_dry() const override { return dry; }
  std::pmr::memory_resource& memory() override { return memory_; }
  View allocate(Sizes sizes, Element element, const View& /*like*/, bool zeroed) override {
    log.push_back((zeroed ? "zeros " : "empty ") + name_of(element) + text_of(sizes));
    return tensor("result", numbers_of(sizes), element);
  }
  View copy(const View& view) override {
    log.push_back("copy " + name_behind(view.handle) + text_of(view.sizes));
    return tensor("copy", numbers_of(view.sizes), view.element);
  }
  void copy_back(void* original, const View& /*copy*/) override {
    log.push_back("copy back " + name_behind(original));
  }
  void mark_written(void* handle) override { log.push_back("written " + name_behind(handle)); }
  Stream stream(int /*device*/) override { return nullptr; }
  void run(const std::function<void()>& work) override {
    log.emplace_back("run");
    work();
  }

  std::string name_of(Element element) override {
    constexpr std::array names = {"fp32", "fp16",  "bf16",  "int64",
                                  "int8", "uint8", "int32", "other"};
    return names.at(static_cast<std::size_t>(element));
  }
  std::string dtype_of(const View& view) override { return name_of(view.element); }
  std::string device_of(const View& view) override {
    return view.device == View::on_host ? "cpu" : "cuda:" + std::to_string(view.device);
  }
  [[noreturn]] void refuse_type(const std::string& message) override {
    throw std::domain_error(message);
  }

  bool dry = false;
  std::vector<std::string> log;

 private:
  static Numbers numbers_of(Sizes sizes) {
    Numbers numbers(sizes.size());
    std::ranges::transform(sizes, numbers.begin(), &Size::value);
    return numbers;
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::deque<std::string> names_;
  std::deque<Declaration> functions_;
};

}  // namespace opforge::internal
