#pragma once

#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/blueprint.h>

namespace lockstep {

struct MatMul;

/// A matrix [outputs, inputs]. If it is frozen and the tuning says so, it is held in quantized blocks.
class LinearWeight {
 public:
  LinearWeight() = default;
  LinearWeight(const Scope& scope, ParameterSpec spec);

  /// x·weightᵀ + bias. The bias may be absent. By default the result has x's type.
  Tensor apply(Tensor x, Tensor bias, std::optional<DType> result = {}, Where where = Where::current()) const;

  /// Of a table: each id's row.
  Tensor rows(Tensor ids, VocabularyShard shard, Where where = Where::current()) const;

  /// As products take it. Quantized blocks are expanded, and are so again for backward.
  Tensor matrix(DType dtype, Where where = Where::current()) const;

 private:
  Tensor apply_in_parts(const MatMul& product, Tensor x, Where where) const;

  const Blueprint* blueprint_ = nullptr;
  Parameter weight_;
  std::optional<QuantizedMatrix> blocks_;
  bool is_table_ = false;
};

}  // namespace lockstep
