# An MLP on Zalando Research's Fashion-MNIST, which Debian packages as dataset-fashion-mnist.
#   cd /usr/share/datasets/fashion-mnist
#   lockstep prepare idx train-images* train-labels* -o "$OLDPWD/runs/fashion-data/train.h5"
#   lockstep prepare idx t10k-images* t10k-labels* -o "$OLDPWD/runs/fashion-data/test.h5"
#   cd - && mpirun -n 2 lockstep train examples/fashion-mlp.yaml
output: runs/fashion-mlp
seed: 1
model: {model_type: mlp, hidden_sizes: [256, 128, 100], num_labels: 10}
data: {train: runs/fashion-data/train.h5, eval: runs/fashion-data/test.h5}
train: {epochs: 12, batch_size: 128, eval_every: 1000}
optimizer: {lr: 2e-3, weight_decay: 0.01}
schedule: {type: one_cycle}
