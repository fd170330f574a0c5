#pragma once

namespace lockstep {

// Each registers a file's models.
void register_bert();
void register_convnet();
void register_gpt2();
void register_llamas();
void register_mlp();
void register_resnet();

inline void register_built_in_models() {
  register_gpt2();
  register_llamas();
  register_bert();
  register_mlp();
  register_convnet();
  register_resnet();
}

}  // namespace lockstep
