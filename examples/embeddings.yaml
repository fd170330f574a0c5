# Fine-tunes a sentence-transformers model on pairs of texts. See docs/recipes/embeddings.md.
output: runs/embeddings
model: {from: all-MiniLM-L6-v2}
data: {train: train.h5, eval: val.h5}
loss: {type: info_nce, temperature: 0.05}
train: {epochs: 1, batch_size: 64}
optimizer: {type: adamw, lr: 2e-5, weight_decay: 0.01, clip_norm: 1.0}
schedule: {type: linear, warmup_steps: 10}
