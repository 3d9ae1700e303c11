# For short runs from scratch.
epochs: 50
batch: 16
nbs: 16 # a step after every batch
optimizer: Muon # the largest gain: it learns in far fewer steps than AdamW, SGD or MuSGD
lr0: 0.004
momentum: 0.9
warmup_epochs: 1
warmup_bias_lr: 0
cls: 1.5 # a young network places boxes sooner than it tells classes apart
box_bias: true
# Lighter augmentation than Ultralytics': a short run has no time to learn by heart.
mosaic: 0.5
close_mosaic: 3
scale: 0.25
hsv_v: 0.2
