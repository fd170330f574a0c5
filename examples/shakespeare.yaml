# A byte-level GPT-2 on Tiny Shakespeare (data/tinyshakespeare/input.txt of github.com/karpathy/char-rnn).
#   lockstep prepare text input.txt -o runs/shakespeare-data/train.h5 --eval-output runs/shakespeare-data/val.h5
#   mpirun -n 2 lockstep train examples/shakespeare.yaml
output: runs/shakespeare
seed: 1
model:
  model_type: gpt2
  vocab_size: 256
  n_positions: 64
  n_embd: 128
  n_layer: 4
  n_head: 4
  embd_pdrop: 0
  attn_pdrop: 0
  resid_pdrop: 0
data:
  train: runs/shakespeare-data/train.h5
  eval: runs/shakespeare-data/val.h5
  seq_len: 64
train: {steps: 2000, batch_size: 12, eval_every: 500}
optimizer: {lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip_norm: 1.0}
schedule: {type: cosine, warmup_steps: 100, min_lr: 1e-4}
