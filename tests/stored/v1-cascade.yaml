nc: 1
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, FasterGhostBottleneck, [8, 8, 2]]
  - [-1, 1, MSP, [8, 2]]
  - [-1, 1, Conv, [8, 3, 2]]
head:
  - [[2, 3], 1, CascadeFusionFPN, [8]]
  - [-1, 1, AFPN, []]
  - [[1, -1], 1, FPN, [8]]
  - [-1, 1, ELFPN, []]
  - [-1, 1, CascadeDetect, [nc, 8, focal, {hidden: 8, proposals: 20, samples: 20}]]
