# The MBAV paper's settings: SGD at a fixed rate.
epochs: 300
batch: 16
optimizer: SGD
lr0: 0.001
lrf: 1.0
warmup_epochs: 0
momentum: 0.937
weight_decay: 0.0005
