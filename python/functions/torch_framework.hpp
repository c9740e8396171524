#pragma once

#include <array>
#include <vector>

#include "ops/call/framework.hpp"
#include "python/tensor.hpp"

namespace opforge::python {

/// PyTorch's side of one call of a declared function. A view's handle is its Python object.
class TorchFramework : public internal::Framework {
 public:
  using View = internal::View;
  using Element = internal::Element;

  TorchFramework(const TorchFramework&) = delete;
  TorchFramework& operator=(const TorchFramework&) = delete;

  /// The caller keeps the tensor alive.
  virtual View view_of(nb::handle tensor, const char* name);

  [[nodiscard]] bool is_dry() const override { return false; }
  std::pmr::memory_resource& memory() override { return memory_; }
  View allocate(internal::Sizes sizes, Element element, const View& like, bool zeroed) override;
  View copy(const View& view) override;
  void copy_back(void* original, const View& copy) override;
  void mark_written(void* handle) override;
  Stream stream(int device) override { return current_stream(device); }
  void run(const std::function<void()>& work) override;

  std::string name_of(Element element) override;
  std::string dtype_of(const View& view) override;
  std::string device_of(const View& view) override;
  [[noreturn]] void refuse_type(const std::string& message) override;

  TorchFramework() { kept_.reserve(usual_results); }
  virtual ~TorchFramework() = default;

  static nb::handle object_of(void* handle) { return static_cast<PyObject*>(handle); }

 protected:
  /// Keeps it alive until the call ends.
  nb::handle keep(nb::object&& object) { return kept_.emplace_back(std::move(object)); }

 private:
  static constexpr std::size_t usual_results = 16;

  /// Enough for a call with fifty parameters. A larger one goes on to the heap.
  std::array<std::byte, std::size_t{16} << 10> buffer_;
  std::pmr::monotonic_buffer_resource memory_{buffer_.data(), buffer_.size()};
  std::pmr::vector<nb::object> kept_{&memory_};
};

}  // namespace opforge::python
