# The thesis's FasterDet: Faster GhostNet, CascadeFusionFPN, varifocal loss, category-dependent sampling and Cropmix.
base: cascade-r50-fpn.yaml
fusion: weighted # or sum, concat
loss: varifocal
sampling: category

backbone:
  - [-1, 1, FasterGhostNet, []] # 0: C2-C5

head:
  - [-1, 1, CascadeFusionFPN, [256, fusion]] # 1: P2-P5
  - [-1, 1, CascadeDetect, [nc, anchor_size, loss, sampling]]

defaults:
  cropmix: 0.5
