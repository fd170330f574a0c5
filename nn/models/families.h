#pragma once

namespace lockstep {

// Each registers a file's models.
void register_bert();
void register_convnet();
void register_deepseek();
void register_gpt2();
void register_llamas();
void register_mamba2();
void register_mixtures();
void register_mlp();
void register_qwen3_5();
void register_resnet();
void register_vit();

inline void register_built_in_models() {
  register_gpt2();
  register_llamas();
  register_qwen3_5();
  register_mamba2();
  register_mixtures();
  register_deepseek();
  register_bert();
  register_mlp();
  register_convnet();
  register_resnet();
  register_vit();
}

}  // namespace lockstep
