# DeepSeek-V3's shape, which is the default of its family, for planning_time.py.
output: runs/deepseek-v3
device: cuda
precision: bf16
model: {model_type: deepseek_v3}
data: {train: data/train.h5, seq_len: 4096}
train: {steps: 1000, batch_size: 8192}
parallel: {expert: 8, pipeline: 16, interleave: 2, zero: 1}
