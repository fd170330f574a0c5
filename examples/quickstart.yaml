# A small byte-level Llama that learns from Lockstep's own sources. scripts/quickstart prepares them and runs this.
output: runs/quickstart
seed: 1
model:
  model_type: llama
  vocab_size: 256
  max_position_embeddings: 128
  hidden_size: 128
  intermediate_size: 352
  num_hidden_layers: 4
  num_attention_heads: 4
  num_key_value_heads: 2
data:
  train: runs/quickstart-data/train.h5
  eval: runs/quickstart-data/val.h5
  seq_len: 128
train: {steps: 800, batch_size: 8, eval_every: 200}
optimizer: {lr: 3e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 50, min_lr: 3e-4}
