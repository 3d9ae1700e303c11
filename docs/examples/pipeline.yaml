# Flips, a slight turn and a change of light, in the form that albumentations.save writes.
transform:
  __class_fullname__: Compose
  transforms:
    - __class_fullname__: HorizontalFlip
      p: 0.5
    - __class_fullname__: VerticalFlip
      p: 0.5
    - __class_fullname__: Affine
      p: 0.7
      scale: [0.9, 1.1]
      translate_percent: [-0.05, 0.05]
      rotate: [-3, 3] # boxes grow round a turned object, so keep this small
    - __class_fullname__: RandomBrightnessContrast
      p: 0.5
      brightness_limit: [-0.1, 0.1] # offsets, not factors
      contrast_limit: [-0.1, 0.1]
