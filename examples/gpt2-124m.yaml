# GPT-2 124M, from scratch, on one node of 8 GPUs: 10 billion tokens, 524,288 a step.
#   lockstep plan examples/gpt2-124m.yaml --ranks 8 --no-data
output: runs/gpt2-124m
seed: 1
device: cuda
precision: bf16
model: {model_type: gpt2, embd_pdrop: 0, attn_pdrop: 0, resid_pdrop: 0}
data: {train: data/gpt2/train*.h5, eval: data/gpt2/val.h5, seq_len: 1024}
train: {steps: 19_000, batch_size: 512, eval_every: 250}
optimizer: {type: adamw, lr: 6e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 700, min_lr: 0}
parallel: {zero: 1}
checkpoint: {every: 2000, keep: 3}
