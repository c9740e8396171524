#include "ops/optimizer/adam_reference.hpp"

#include <cmath>

namespace opforge::internal {

// Each error is a first-order bound: one unit for each rounding on a term's way, its constant's
// included, times the size of that term, so that it holds where terms cancel.
ExpectedAdamElement reference_adam(const AdamElement& before, std::int64_t step,
                                   const AdamOptions& options, DType dtype, DType state_dtype) {
  constexpr double unit = fp32_unit;
  const auto& [param, given_grad, old_average, old_square] = before;
  const double beta1 = options.beta1;
  const double beta2 = options.beta2;
  const double added = options.adamw ? 0 : options.weight_decay * param;
  const double grad = given_grad + added;
  const double grad_error = 3 * unit * (std::abs(given_grad) + std::abs(added));

  const double average = beta1 * old_average + (1 - beta1) * grad;
  const double average_error =
      3 * unit * (beta1 * std::abs(old_average) + (1 - beta1) * std::abs(grad)) +
      (1 - beta1) * grad_error;
  const double square = beta2 * old_square + (1 - beta2) * grad * grad;
  const double square_error = 4 * unit * square + (1 - beta2) * 2 * std::abs(grad) * grad_error;

  const auto correction = [&](double beta) {
    return options.bias_correction ? 1 - std::pow(beta, static_cast<double>(step)) : 1;
  };
  const double denominator = std::sqrt(square / correction(beta2)) + options.epsilon;
  const double scale = options.learning_rate / correction(beta1) / denominator;
  // The scale takes up to 20 units: 5 for the first correction, 7 for the root of the second, and
  // the rest for the rate, the root, the sum and the divisions.
  const double scale_error = 20 * unit + (square > 0 ? square_error / (2 * square) : 0);
  const double move = scale * average;
  const double shrink = options.adamw ? options.learning_rate * options.weight_decay * param : 0;
  const double param_error = scale * average_error + std::abs(move) * scale_error +
                             5 * unit * std::abs(shrink) + unit * std::abs(param - move - shrink);

  return {.param = Expected::stored(param - move - shrink, param_error, dtype),
          .exp_avg = Expected::stored(average, average_error, state_dtype),
          .exp_avg_sq = Expected::stored(square, square_error, state_dtype)};
}

}  // namespace opforge::internal
