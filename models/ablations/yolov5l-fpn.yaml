# FPN: the top-down half of PANet.
base: yolov5l-raff.yaml
head:
  - [9, 1, Conv, [512]] # 10: P5
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 3, C3, [512, false]] # 13: P4
  - [-1, 1, Conv, [256]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 3, C3, [256, false]] # 17: P3
  - [[17, 13, 10], 1, AnchorDetect, [nc, anchors]]
