# The data is that of ../fashion-mlp.yaml.
#   mpirun -n 2 build/softsign_net train experiment.yaml
output: runs/softsign
model: {model_type: softsign_net, width: 128, depth: 2, num_labels: 10}
data: {train: runs/fashion-data/train.h5, eval: runs/fashion-data/test.h5}
train: {epochs: 2, batch_size: 128}
optimizer: {lr: 1e-3}
parallel: {zero: 3}
