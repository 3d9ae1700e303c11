# For the U-Net. docs/outlines.md says what each setting does there.
epochs: 100
imgsz: 160 # the side of a crop
batch: 8
optimizer: AdamW
lr0: 0.004
lrf: 0.01
backbone_lr: 0.5
momentum: 0.9
weight_decay: 0.01
warmup_epochs: 2
fliplr: 0.5
flipud: 0.5
turns: 0.5
degrees: 45
scale: 0.25
hsv_h: 0.05
hsv_s: 0.3
hsv_v: 0.25
