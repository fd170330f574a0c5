# Fine-tunes a cross-encoder to score how well a passage answers a query. See docs/recipes/reranker.md.
output: runs/reranker
model: {from: ms-marco-MiniLM-L6-v2}
data: {train: train.h5, eval: val.h5}
train: {epochs: 2, batch_size: 32}
optimizer: {type: adamw, lr: 2e-5, weight_decay: 0.01, clip_norm: 1.0}
schedule: {type: linear, warmup_steps: 10}
