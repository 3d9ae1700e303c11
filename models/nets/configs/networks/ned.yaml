# YOLO-NED: DCNv2 in the backbone, NAM after it, and EVC in the neck.
nc: 80
scales:
  n: [0.33, 0.25, 1024] # depth, width, most channels

# [from, repeats, module, arguments]
backbone:
  - [-1, 1, Conv, [64, 3, 2]] # 0
  - [-1, 1, Conv, [128, 3, 2]] # 1
  - [-1, 3, C2fDCN, [128, true]] # 2
  - [-1, 1, Conv, [256, 3, 2]] # 3
  - [-1, 6, C2fDCN, [256, true]] # 4
  - [-1, 1, Conv, [512, 3, 2]] # 5
  - [-1, 6, C2fDCN, [512, true]] # 6
  - [-1, 1, Conv, [1024, 3, 2]] # 7
  - [-1, 3, C2fDCN, [1024, true]] # 8
  - [-1, 1, SPPF, [1024, 5]] # 9
  - [-1, 1, NAM, [1024, 20]] # 10
head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 11
  - [-1, 1, EVC, [1024, 64]] # 12
  - [[-1, 6], 1, Concat, [1]] # 13
  - [-1, 3, C2f, [512]] # 14
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 15
  - [[-1, 4], 1, Concat, [1]] # 16
  - [-1, 3, C2f, [256]] # 17
  - [-1, 1, Conv, [256, 3, 2]] # 18
  - [[-1, 14], 1, Concat, [1]] # 19
  - [-1, 3, C2f, [512]] # 20
  - [-1, 1, Conv, [512, 3, 2]] # 21
  - [[-1, 10], 1, Concat, [1]] # 22
  - [-1, 3, C2f, [1024]] # 23
  - [[17, 20, 23], 1, Detect, [nc]] # 24
