# The thesis's V1: MSP, E-LFPN, focal loss, category-dependent sampling and Cropmix.
base: cascade-r50-fpn.yaml
msp: [2, 3, 4]
enhance: true # E-LFPN's two branches
locate: true
loss: focal
sampling: category

head:
  - [-1, 1, FPN, [256]] # 1: P2-P5
  - [-1, 1, ELFPN, [enhance, locate]] # 2
  - [-1, 1, CascadeDetect, [nc, anchor_size, loss, sampling]]

defaults:
  cropmix: 0.5
