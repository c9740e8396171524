#pragma once

#include <cstring>

#include "ops/cpu_optimizers/sweep.hpp"

// The rules, written once over `Lanes`: a vector of `width` floats, with `load` and `store` for
// each element type, `root` and `at_least_zero`. Each instruction set's Lanes is local to its file,
// which keeps these templates local to it too.

namespace opforge::internal {

template <typename Lanes, SweepRule Rule, typename T, typename State>
class SweepKernel {
 public:
  static void run(const Sweep& sweep, std::size_t begin, std::size_t end) {
    const SweepConstants constants = sweep.constants;
    auto* const param = static_cast<T*>(sweep.param);
    const auto* const grad = static_cast<const T*>(sweep.grad);
    auto* const exp_avg_sq = static_cast<State*>(sweep.exp_avg_sq);
    auto* const exp_avg = has_average ? static_cast<State*>(sweep.exp_avg) : exp_avg_sq;
    std::size_t at = begin;
    for (; at + line <= end; at += line) {
      if (at + ahead + line <= end) {
        prefetch(param + at + ahead);
        prefetch(grad + at + ahead);
        prefetch(exp_avg + at + ahead);
        prefetch(exp_avg_sq + at + ahead);
      }
      update_line(constants, param + at, grad + at, exp_avg + at, exp_avg_sq + at);
    }
    if (at < end) {
      update_tail(constants, end - at, param + at, grad + at, exp_avg + at, exp_avg_sq + at);
    }
  }

 private:
  using Vector = Lanes::Vector;
  static constexpr bool has_average = Rule != SweepRule::adagrad && Rule != SweepRule::lion;
  static constexpr std::size_t line_bytes = 64;
  /// The elements in one cache line of the parameter.
  static constexpr std::size_t line = line_bytes / sizeof(T);

  /// The hardware's prefetcher stops at each 4 KiB page, so this many elements ahead are asked into
  /// L2.
  static constexpr std::size_t ahead = 1024 / sizeof(State);

  template <typename Element>
  static void prefetch(const Element* elements) {
    for (std::size_t at = 0; at < line; at += line_bytes / sizeof(Element)) {
      __builtin_prefetch(elements + at, 0, 2);
    }
  }

  static void apply(const SweepConstants& c, Vector& param, Vector grad, Vector& average,
                    Vector& square) {
    // Without decay an infinite parameter, such as a mask, must not turn into 0 * inf.
    const Vector decaying = c.gradient_decay + c.shrink != 0 ? param : Vector{};
    if constexpr (Rule == SweepRule::adagrad) {
      const Vector decayed = grad + c.gradient_decay * decaying;
      square += decayed * decayed;
      param -= c.step_size * (grad / (Lanes::root(square) + c.epsilon));
    } else if constexpr (Rule == SweepRule::lion) {
      Vector& momentum = square;
      const Vector blend = c.beta1 * momentum + c.one_minus_beta1 * grad;
      const Vector one = Vector{} + 1.0F;
      // A zero and a NaN are their own signs.
      const Vector negative = blend < 0.0F ? -one : blend;
      param -= c.step_size * (blend > 0.0F ? one : negative) + c.shrink * decaying;
      momentum = c.beta2 * momentum + c.one_minus_beta2 * grad;
    } else if constexpr (Rule == SweepRule::adam) {
      grad += c.gradient_decay * decaying;
      average = c.beta1 * average + c.one_minus_beta1 * grad;
      square = c.beta2 * square + c.one_minus_beta2 * (grad * grad);
      // Both small terms are summed first, so the parameter is rounded once.
      param -= move_of(c, average, square) + c.shrink * decaying;
    } else {
      param = (param + move_of(c, average, square)) / (1.0F - c.shrink);
      grad += c.gradient_decay * param;
      average = (average - c.one_minus_beta1 * grad) / c.beta1;
      // Undoing a first step leaves 0 give or take a rounding, and the next takes its root.
      square = Lanes::at_least_zero((square - c.one_minus_beta2 * (grad * grad)) / c.beta2);
    }
  }

  static Vector move_of(const SweepConstants& c, Vector average, Vector square) {
    return c.step_size * (average / (Lanes::root(square) * c.root_correction + c.epsilon));
  }

  [[gnu::always_inline]] static void update_line(const SweepConstants& constants, T* params,
                                                 const T* grads, State* averages, State* squares) {
    for (std::size_t at = 0; at < line; at += Lanes::width) {
      Vector param = Lanes::load(params + at);
      Vector square = Lanes::load(squares + at);
      Vector average = has_average ? Lanes::load(averages + at) : Vector{};
      apply(constants, param, Lanes::load(grads + at), average, square);
      Lanes::store(params + at, param);
      Lanes::store(squares + at, square);
      if constexpr (has_average) {
        Lanes::store(averages + at, average);
      }
    }
  }

  /// The last few elements go through the same instructions, by way of a padded copy.
  static void update_tail(const SweepConstants& constants, std::size_t count, T* params,
                          const T* grads, State* averages, State* squares) {
    // NOLINTBEGIN(modernize-avoid-c-arrays): std::array's functions would not be local to this
    // file.
    T param[line] = {};
    T grad[line] = {};
    State average[line] = {};
    State square[line] = {};
    // NOLINTEND(modernize-avoid-c-arrays)
    std::memcpy(param, params, count * sizeof(T));
    std::memcpy(grad, grads, count * sizeof(T));
    std::memcpy(average, averages, count * sizeof(State));
    std::memcpy(square, squares, count * sizeof(State));
    update_line(constants, param, grad, average, square);
    std::memcpy(params, param, count * sizeof(T));
    std::memcpy(squares, square, count * sizeof(State));
    if constexpr (has_average) {
      std::memcpy(averages, average, count * sizeof(State));
    }
  }
};

template <typename Lanes, SweepRule Rule, typename T>
void sweep_16_bits(const Sweep& sweep, std::size_t begin, std::size_t end) {
  if (sweep.fp32_state) {
    SweepKernel<Lanes, Rule, T, float>::run(sweep, begin, end);
  } else {
    SweepKernel<Lanes, Rule, T, T>::run(sweep, begin, end);
  }
}

template <typename Lanes, SweepRule Rule>
void sweep_any_dtype(const Sweep& sweep, std::size_t begin, std::size_t end) {
  switch (sweep.dtype) {
    case DType::fp32:
      return SweepKernel<Lanes, Rule, float, float>::run(sweep, begin, end);
    case DType::fp16:
      return sweep_16_bits<Lanes, Rule, Half>(sweep, begin, end);
    case DType::bf16:
      return sweep_16_bits<Lanes, Rule, BrainFloat>(sweep, begin, end);
  }
}

template <typename Lanes>
void sweep_with(const Sweep& sweep, std::size_t begin, std::size_t end) {
  switch (sweep.rule) {
    case SweepRule::adam:
      return sweep_any_dtype<Lanes, SweepRule::adam>(sweep, begin, end);
    case SweepRule::adagrad:
      return sweep_any_dtype<Lanes, SweepRule::adagrad>(sweep, begin, end);
    case SweepRule::lion:
      return sweep_any_dtype<Lanes, SweepRule::lion>(sweep, begin, end);
    case SweepRule::adam_rollback:
      return SweepKernel<Lanes, SweepRule::adam_rollback, float, float>::run(sweep, begin, end);
  }
}

}  // namespace opforge::internal
