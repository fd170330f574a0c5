#include <algorithm>
#include <cmath>

#include <lockstep/kernels/ops.h>
#include <lockstep/optim/rules.h>

namespace lockstep {
namespace {

constexpr Bounds kBeta = at_least(0).below(1);

std::pair<double, double> read_betas(const Settings& settings, double first, double second) {
  const auto betas = settings.get<std::vector<double>>(
      about("betas", "The two decay rates of the moving averages"), {first, second}, kBeta);
  if (betas.size() != 2) settings.refuse("betas", "must be two numbers, such as [0.9, 0.95]");
  return {betas[0], betas[1]};
}

Tensor mix(Tensor old, double kept, Tensor fresh) {
  return old * kept + fresh * (1 - kept);
}

Tensor plus_decay(Tensor direction, const Update& update) {
  return update.weight_decay == 0 ? direction : direction + update.weight * update.weight_decay;
}

// 1 - beta^count, without the cancellation that would cost FP32 three digits at 0.999.
Tensor bias_correction(double beta, Tensor count) {
  return -expm1(count * std::max(std::log(beta), -100.0));
}

// Moves the singular values near to 1, and keeps the singular vectors.
Tensor orthogonalise(Tensor x, int64_t iterations, DType dtype) {
  const bool is_tall = x.size(0) > x.size(1);  // the Gram matrix is of the shorter side
  if (is_tall) x = transpose(x, 0, 1);
  x = cast(x / (sqrt(sum(x * x, {0, 1})) + 1e-7), dtype);
  for (int64_t i = 0; i < iterations; ++i) {
    const Tensor gram = linear(x, x);
    x = x * 3.4445 + matmul(gram * -4.7750 + linear(gram, gram) * 2.0315, x);  // gram is symmetric
  }
  return cast(is_tall ? transpose(x, 0, 1) : x, DType::f32);
}

}  // namespace

AdamWOptions read_adam(const Settings& settings) {
  const auto [beta1, beta2] = read_betas(settings, 0.9, 0.999);
  // With an epsilon that FP32 flushes to 0, a gradient of 0 would make its weight NaN.
  return {beta1, beta2,
          static_cast<float>(settings.get<double>(about("eps", "Is added to the root of the second moment"),
                                                  1e-8, at_least(1e-37).at_most(kFactor.high)))};
}

UpdateRule sgd_rule(const Settings& settings) {
  const double momentum =
      settings.get<double>(about("momentum", "The share of the last direction that is kept"), 0, kBeta);
  const bool nesterov =
      settings.get<bool>(about("nesterov", "Looks one step ahead. It needs a momentum"), false);
  if (nesterov && momentum == 0) settings.refuse("nesterov", "it needs a momentum above 0");
  UpdateRule rule{.apply = [=](Update& update) {
    Tensor direction = plus_decay(update.gradient, update);
    if (momentum > 0) {
      update.state[0] = update.state[0] * momentum + direction;
      direction = nesterov ? direction + update.state[0] * momentum : update.state[0];
    }
    update.weight = update.weight - direction * update.learning_rate;
  }};
  if (momentum > 0) rule.state = {"momentum"};
  return rule;
}

UpdateRule lion_rule(const Settings& settings) {
  return {{"momentum"}, [betas = read_betas(settings, 0.9, 0.99)](Update& update) {
            Tensor& momentum = update.state[0];
            const Tensor direction = plus_decay(sign(mix(momentum, betas.first, update.gradient)), update);
            update.weight = update.weight - direction * update.learning_rate;
            momentum = mix(momentum, betas.second, update.gradient);
          }};
}

UpdateRule lamb_rule(const Settings& settings) {
  return {{"first_moment", "second_moment"}, [adam = read_adam(settings)](Update& update) {
            const Tensor first_boost = 1 / bias_correction(adam.beta1, update.count);
            const Tensor second_boost = 1 / bias_correction(adam.beta2, update.count);
            const Tensor first = update.state[0] = mix(update.state[0], adam.beta1, update.gradient);
            const Tensor second = update.state[1] =
                mix(update.state[1], adam.beta2, update.gradient * update.gradient);
            const Tensor spread = sqrt(second * second_boost) + adam.epsilon;
            const Tensor direction = plus_decay(first * first_boost / spread, update);

            const Tensor weight_norm = update.tensor_norms(update.weight);
            const Tensor direction_norm = update.tensor_norms(direction);
            const Tensor has_both = minimum(weight_norm, direction_norm);
            const Tensor trust = if_else(has_both, weight_norm, 1) / if_else(has_both, direction_norm, 1);
            update.weight = update.weight - direction * trust * update.learning_rate;
          }};
}

UpdateRule muon_rule(const Settings& settings) {
  const double kept =
      settings.get<double>(about("momentum", "The decay rate of the gradient's average"), 0.95, kBeta);
  const bool nesterov = settings.get<bool>(about("nesterov", "Looks one step ahead"), true);
  const int64_t iterations =
      settings.get<int64_t>(about("ns_steps", "The Newton-Schulz iterations that orthogonalise each matrix"),
                            5, at_least(1).at_most(100));
  const bool matches_adamw =
      settings.choice<bool>(about("scaling", "Of each matrix's update. The second suits AdamW's rates"),
                            {{"original", false}, {"match_rms_adamw", true}}, false);
  const auto direction_of = [=](Tensor matrix, DType dtype) {
    const auto rows = static_cast<double>(matrix.size(0));
    const auto columns = static_cast<double>(matrix.size(1));
    return orthogonalise(matrix, iterations, dtype) * (matches_adamw
                                                           ? 0.2 * std::sqrt(std::max(rows, columns))
                                                           : std::sqrt(std::max(1.0, rows / columns)));
  };
  return {{"momentum"}, [=](Update& update) {
            const Tensor momentum = update.state[0] = mix(update.state[0], kept, update.gradient);
            const DType dtype =
                update.precision == DType::f32 ? DType::f32 : DType::bf16;  // FP16 would underflow
            const Tensor direction =
                update.map_matrices(nesterov ? mix(momentum, kept, update.gradient) : momentum,
                                    [&](Tensor matrix) { return direction_of(matrix, dtype); });
            update.weight = update.weight - plus_decay(direction, update) * update.learning_rate;
          }};
}

}  // namespace lockstep
