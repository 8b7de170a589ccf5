# BiFPN: PANet with fast normalised fusion, and the backbone's P4 fed in a second time.
base: yolov5l-raff.yaml
head:
  - [9, 1, Conv, [512]] # 10
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, WeightedSum, []]
  - [-1, 3, C3, [512, false]] # 13
  - [-1, 1, Conv, [256]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 4], 1, WeightedSum, []]
  - [-1, 3, C3, [256, false]] # 17: P3
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 13, 6], 1, WeightedSum, []]
  - [-1, 3, C3, [512, false]] # 20: P4
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 10], 1, WeightedSum, []]
  - [-1, 3, C3, [1024, false]] # 23: P5
  - [[17, 20, 23], 1, AnchorDetect, [nc, anchors]]
