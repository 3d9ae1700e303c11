# What `yolo train` does when it is given no options.
epochs: 100
optimizer: auto
patience: 100
