# The decoder's channels at strides 8, 4 and 2. A fourth number before them adds stride 16, and
# takes the encoder down to stride 32.
unet:
  decoder: [48, 32, 16]
pretrained: timm/mobilenetv3_large_100.ra_in1k # the encoder, unless --backbone names another
