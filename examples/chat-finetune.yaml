# Fine-tunes SmolLM2-135M-Instruct on chats, with LoRA. See docs/recipes/chat.md.
output: runs/chat-finetune
model: {from: SmolLM2-135M-Instruct}
finetune: {lora: {rank: 16}}
data: {train: train.h5}
train: {epochs: 1, batch_size: 16}
optimizer: {type: adamw, lr: 2e-4, weight_decay: 0, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 10}
checkpoint: {every: 100}
