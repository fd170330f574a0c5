# Llama 3 8B's shape, from scratch, on 4 nodes of 8 H100s: 4.2 million tokens a step.
#   lockstep plan examples/llama-8b.yaml --ranks 32 --no-data
output: runs/llama-8b
seed: 1
device: cuda
precision: bf16
model:
  model_type: llama
  vocab_size: 128256
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  max_position_embeddings: 8192
  rope_theta: 500000
  rms_norm_eps: 1e-5
data: {train: data/llama/train*.h5, eval: data/llama/val.h5, seq_len: 8192}
train: {steps: 40_000, batch_size: 512, eval_every: 1000}
optimizer: {type: adamw, lr: 3e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 2000, min_lr: 3e-5}
parallel: {zero: 2}
checkpoint: {every: 200, keep: 3}
