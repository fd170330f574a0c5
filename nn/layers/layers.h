#pragma once

#include <lockstep/kernels/ops.h>
#include <lockstep/nn/module.h>

// The small layers that every rank of a tensor group runs whole. Each computes what its namesake in PyTorch
// does, and names its weights as that does.
namespace lockstep {

class LayerNorm final : public Module {
 public:
  LayerNorm(const Scope& scope, int64_t width, double epsilon = 1e-5);

 private:
  Tensor forward(Tensor x) const override;

  Parameter gain_;
  Parameter bias_;
  float epsilon_;
};

class RmsNorm final : public Module {
 public:
  /// It multiplies by its weight plus `gain_offset`, which is 1 in Gemma. That sum starts as 1.
  RmsNorm(const Scope& scope, int64_t width, double epsilon = 1e-6, double gain_offset = 0);

 private:
  Tensor forward(Tensor x) const override;

  Parameter gain_;
  float epsilon_;
  float gain_offset_;
};

/// Takes a tensor whose first axis is the batch. Its masks are the same on any layout. It records nothing in
/// evaluation or at probability 0.
class DropoutLayer final : public Module {
 public:
  /// `features` is needed only between a ColumnLinear and a RowLinear, after an op of your own that has no
  /// sharding rule and changes the shape. It is how many there are on all ranks together.
  DropoutLayer(const Scope& scope, double probability, int64_t features = 0);

 private:
  Tensor forward(Tensor x) const override;

  float probability_;
  uint32_t site_;
  int64_t features_;
};

/// Takes int32 indices, and gives a learned vector for each: zeros for one that is outside the table.
class EmbeddingTable final : public Module {
 public:
  /// Index 0 takes `first_row`.
  EmbeddingTable(const Scope& scope, int64_t rows, int64_t width, double deviation = 1, int first_row = 0);

 private:
  Tensor forward(Tensor indices) const override;

  Parameter table_;
  int first_row_;
};

/// Takes tokens [batch, length] and gives the learned vector of each one's position.
class PositionEmbedding final : public Module {
 public:
  /// The table has `first_row` more rows, which come before the positions', as in RoBERTa.
  PositionEmbedding(const Scope& scope, int64_t positions, int64_t width, double deviation = 1,
                    int first_row = 0);

 private:
  Tensor forward(Tensor tokens) const override;

  EmbeddingTable table_;
  int64_t positions_;
};

/// Takes [texts, length, width], and gives [texts, width] from each text's own tokens, without its padding.
/// It knows where texts end, so a model that pools with it can run without padding.
class TextPooling final : public Module {
 public:
  TextPooling(const Scope& scope, TextPoolingKind kind);

 private:
  Tensor forward(Tensor x) const override;

  TextPoolingKind kind_;
};

/// Takes a tensor whose first axis is the batch, and gives the rows of all data-parallel ranks, this rank's
/// own first. Gradients flow back to all. It is the one way for a sample to see others with the same result
/// on any layout. Padding rows come too: pass `Batch::present` through it to tell them. int32 becomes FP32.
class AllSamples final : public Module {
 public:
  explicit AllSamples(const Scope& scope);

 private:
  Tensor forward(Tensor x) const override;
};

}  // namespace lockstep
