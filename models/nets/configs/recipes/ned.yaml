# The YOLO-NED paper's settings.
epochs: 500
batch: 8
optimizer: SGD
lr0: 0.01
momentum: 0.937
