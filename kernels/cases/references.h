#pragma once

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops/attention/rope.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/update/update.h>
#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

// Each op's definition as plain float64 loops. They take and return what the op does, unless noted.
namespace lockstep::cases::reference {

Results identity(const Arrays& inputs);
Results add(const Arrays& inputs);
Reference activation(ActivationKind kind);
Reference glu(ActivationKind kind);
Reference dropout(DropoutSite site);
Reference dropout(DropoutSite site, Dropout::Window window);
Reference join_columns(const JoinColumns& op);

Reference matmul(Transpose transpose);
Results column_sum(const Arrays& inputs);
Reference norm(const Norm& op);
Reference rope(const Rope& op);
Reference attention(const AttentionOptions& options);

Reference embedding(VocabularyShard shard);
Reference embedding_backward(const EmbeddingBackward& op);
Reference logit_stats(VocabularyShard shard);
Reference logit_gradient(VocabularyShard shard);

/// (each shard's logits, targets) -> (lse, the sum of the losses).
Reference cross_entropy(std::vector<VocabularyShard> shards);

Results sum_squares(const Arrays& inputs);

/// (gradient, state, weight, first moment, second moment, [working copy]) -> the last three or four, revised.
Reference adamw(const AdamWOptions& options, const UpdateState& state);

}  // namespace lockstep::cases::reference
