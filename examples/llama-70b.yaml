# Llama 3 70B's shape, from scratch, on 128 nodes of 8 H100s: 16.8 million tokens a step.
#   lockstep plan examples/llama-70b.yaml --ranks 1024 --no-data
output: runs/llama-70b
seed: 1
device: cuda
precision: bf16
model:
  model_type: llama
  vocab_size: 128256
  hidden_size: 8192
  intermediate_size: 28672
  num_hidden_layers: 80
  num_attention_heads: 64
  num_key_value_heads: 8
  max_position_embeddings: 8192
  rope_theta: 500000
  rms_norm_eps: 1e-5
data: {train: data/llama/train*.h5, eval: data/llama/val.h5, seq_len: 8192}
train: {steps: 85_000, batch_size: 2048, eval_every: 1000}
optimizer: {type: adamw, lr: 1.5e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 2000, min_lr: 1.5e-5}
parallel: {tensor: 8, sequence: true, pipeline: 4, interleave: 4, zero: 1}
checkpoint: {every: 200, keep: 3}
