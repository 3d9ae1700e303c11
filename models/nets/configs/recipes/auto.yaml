# For a pretrained backbone. `train auto` adds what depends on the labels and the machine.
epochs: 100
batch: 16
nbs: 16
optimizer: Muon
lr0: 0.004
backbone_lr: 0.25
momentum: 0.9
warmup_epochs: 4
warmup_bias_lr: 0
cls: 1.5
box_bias: true
box_voting: true
# Light augmentation. Ultralytics' stronger one gave no gain, even in 45 epochs.
mosaic: 0.5
close_mosaic: 10
flipud: 0.5
scale: 0.25
hsv_v: 0.2
