#pragma once

#include <cstdint>
#include <string>

namespace opforge::internal {

class Size;

/// A size that a tracing compiler such as torch.compile has left open. It lasts for one call.
class Symbol {
 public:
  enum class Operation : std::uint8_t { add, multiply, divide, remainder, equal };

  /// `equal` gives 0 or 1, and the compiled graph then holds only where that answer does.
  [[nodiscard]] virtual Size apply(Operation operation, Size left, Size right) const = 0;
  /// Its value in this trace. The compiled graph then holds for that value alone.
  [[nodiscard]] virtual std::int64_t fix() const = 0;
  [[nodiscard]] virtual std::string text() const = 0;

 protected:
  ~Symbol() = default;
};

/// A number that is not negative, or a symbol for one. A formula that is written with it gives the
/// size of a real buffer, and also the size that a tracing compiler must expect.
class Size {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): formulas mix numbers with sizes.
  constexpr Size(std::int64_t number = 0) : number_(number) {}
  explicit Size(const Symbol& symbol) : symbol_(&symbol) {}

  [[nodiscard]] const Symbol* symbol() const { return symbol_; }
  [[nodiscard]] std::int64_t value() const { return symbol_ == nullptr ? number_ : symbol_->fix(); }
  [[nodiscard]] std::string text() const {
    return symbol_ == nullptr ? std::to_string(number_) : symbol_->text();
  }

  friend Size operator+(Size left, Size right) {
    return apply(Operation::add, left, right, [](auto a, auto b) { return a + b; });
  }
  friend Size operator*(Size left, Size right) {
    return apply(Operation::multiply, left, right, [](auto a, auto b) { return a * b; });
  }
  friend Size operator/(Size left, Size right) {
    return apply(Operation::divide, left, right, [](auto a, auto b) { return a / b; });
  }
  friend Size operator%(Size left, Size right) {
    return apply(Operation::remainder, left, right, [](auto a, auto b) { return a % b; });
  }
  friend bool operator==(Size left, Size right) {
    return apply(Operation::equal, left, right, [](auto a, auto b) { return a == b; }).number_ != 0;
  }

 private:
  using Operation = Symbol::Operation;

  static Size apply(Operation operation, Size left, Size right, auto on_numbers) {
    if (const Symbol* symbol = left.symbol_ != nullptr ? left.symbol_ : right.symbol_) {
      return symbol->apply(operation, left, right);
    }
    return on_numbers(left.number_, right.number_);
  }

  std::int64_t number_ = 0;
  const Symbol* symbol_ = nullptr;
};

}  // namespace opforge::internal
