# A Llama of 51 million parameters, from scratch, with GPT-2's tokenizer. See docs/recipes/pretraining.md.
output: runs/pretrain
model:
  model_type: llama
  vocab_size: 50257             # that of the tokenizer
  max_position_embeddings: 1024
  hidden_size: 512
  intermediate_size: 1408
  num_hidden_layers: 8
  num_attention_heads: 8
  tie_word_embeddings: true
data: {train: train.h5, eval: val.h5, seq_len: 1024}
train: {steps: 8000, batch_size: 128, eval_every: 500}
optimizer: {type: adamw, lr: 1e-3, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 300, min_lr: 1e-4}
