nc: 1
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, FasterGhostBottleneck, [8, 8, 2]]
  - [-1, 1, MSP, [8, 2]]
  - [-1, 1, Conv, [8, 3, 2]]
head:
  - [[2, 3], 1, RAFF, [[8, 8]]]
  - [1, 1, SIE, []]
  - [[5, 4], 1, HFF, []]
  - [-1, 1, AnchorDetect, [nc, [[4, 6], [8, 12], [16, 24]]]]
