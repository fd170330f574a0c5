#pragma once

#include "llama_config.h"

namespace lockstep {

/// Llama's MLP, which is also the shared expert of a mixture.
class LlamaMlp final : public Module {
 public:
  LlamaMlp(const Scope& scope, const LlamaConfig& c, int64_t inner_width);

 private:
  Tensor forward(Tensor x) const override;

  ActivationKind activation_;
  ColumnLinear gate_and_up_;
  RowLinear down_;
};

/// Makes it the family of the decoders that `read` describes.
void register_llama_like(const char* name, LlamaConfig (*read)(const Settings&));

}  // namespace lockstep
