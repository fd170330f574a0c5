# Tunes a chat model on chosen and rejected answers: see docs/recipes/preferences.md.
output: runs/preferences
model: {from: SmolLM2-135M-Instruct}
finetune: {lora: {rank: 16}}
loss: {type: dpo, beta: 0.1}
data: {train: train.h5, eval: val.h5}
train: {epochs: 1, batch_size: 16}
optimizer: {type: adamw, lr: 5e-5, weight_decay: 0, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 10}
