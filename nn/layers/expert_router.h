#pragma once

#include <lockstep/nn/layers/experts.h>

namespace lockstep {

/// Chooses each token's experts, and keeps their load even. Every rank runs it whole on its own tokens.
class ExpertRouter {
 public:
  /// Both are [..., chosen].
  struct Routes {
    Tensor weights;  ///< FP32
    Tensor experts;  ///< int32
  };

  ExpertRouter(const Scope& scope, int64_t width, const MixtureOfExperts::Options& options);

  Routes operator()(Tensor x) const;

 private:
  void balance(Tensor scores, Tensor choices) const;

  Scope scope_;
  MixtureOfExperts::Options options_;
  Parameter weight_;
  Parameter bias_;
  Parameter choice_bias_;
  std::optional<size_t> revised_;  // the choice's bias, by its index, unless it stays as it is
};

}  // namespace lockstep
