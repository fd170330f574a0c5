# Fine-tunes ResNet-50 to sort photos into your own classes. See docs/recipes/images.md.
output: runs/image-classifier
model:
  from: resnet-50
  id2label: {0: cat, 1: dog, 2: rabbit}
data: {train: train.h5, eval: val.h5, flip: true}
train: {epochs: 10, batch_size: 32, eval_every: 100}
optimizer: {type: adamw, lr: 3e-4, weight_decay: 0.05}
schedule: {type: cosine, warmup_steps: 20}
