# Fine-tunes BERT to sort texts into the classes of its data. See docs/recipes/text-classifier.md.
output: runs/text-classifier
model: {from: bert-base-uncased, task: classification}
data: {train: train.h5, eval: val.h5}
train: {epochs: 3, batch_size: 32, eval_every: 200}
optimizer: {type: adamw, lr: 3e-5, weight_decay: 0.01, clip_norm: 1.0}
schedule: {type: linear, warmup_steps: 20}
