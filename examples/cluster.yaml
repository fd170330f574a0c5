# A Llama of 1.1 billion parameters, from scratch, on 2 nodes of 8 GPUs. See docs/recipes/cluster.md.
output: runs/cluster
device: cuda
model:
  model_type: llama
  vocab_size: 50257             # that of the tokenizer
  max_position_embeddings: 2048
  hidden_size: 2048
  intermediate_size: 5632
  num_hidden_layers: 22
  num_attention_heads: 32
  num_key_value_heads: 4
  tie_word_embeddings: true
data: {train: tokens/train-*.h5, eval: tokens/val.h5, seq_len: 2048}
train: {steps: 20_000, batch_size: 512, eval_every: 500}
optimizer: {type: adamw, lr: 4e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 1000, min_lr: 4e-5}
parallel: {zero: 1}
checkpoint: {every: 500, keep: 3}
