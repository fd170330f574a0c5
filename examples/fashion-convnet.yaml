# A small convolutional net on Fashion-MNIST. fashion-mlp.yaml says how to prepare the data.
#   mpirun -n 2 lockstep train examples/fashion-convnet.yaml
output: runs/fashion-convnet
seed: 1
model: {model_type: convnet, channels: [32, 64], hidden_sizes: [128], dropout: 0.2, num_labels: 10}
data: {train: runs/fashion-data/train.h5, eval: runs/fashion-data/test.h5, standardize: true, flip: true}
loss: {label_smoothing: 0.05}
train: {epochs: 8, batch_size: 128, eval_every: 1000}
optimizer: {lr: 3e-3, weight_decay: 0.05}
schedule: {type: one_cycle}
