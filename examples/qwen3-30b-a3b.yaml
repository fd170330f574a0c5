# Qwen3-30B-A3B's shape, from scratch, on one node of 8 H100s: a mixture of 128 experts, of which a token takes 8.
#   lockstep plan examples/qwen3-30b-a3b.yaml --ranks 8 --no-data
# To fine-tune the published model, replace the keys under `model` with `from: FOLDER`.
output: runs/qwen3-30b-a3b
seed: 1
device: cuda
precision: bf16
model:
  model_type: qwen3_moe
  vocab_size: 151936
  hidden_size: 2048
  num_hidden_layers: 48
  num_attention_heads: 32
  num_key_value_heads: 4
  head_dim: 128
  num_experts: 128
  num_experts_per_tok: 8
  moe_intermediate_size: 768
  norm_topk_prob: true
  router_aux_loss_coef: 0.001
  max_position_embeddings: 40960
  rope_theta: 1000000
data: {train: data/qwen/train*.h5, eval: data/qwen/val.h5, seq_len: 4096}
train: {steps: 10_000, batch_size: 512, eval_every: 1000}
optimizer: {type: adamw, lr: 3e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 500, min_lr: 3e-5}
parallel: {expert: 4, pipeline: 2, zero: 2}
checkpoint: {every: 200, keep: 3}
