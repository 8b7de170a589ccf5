# YOLOv5's own neck, PANet: the paper's baseline.
base: yolov5l-raff.yaml
head:
  - [9, 1, Conv, [512]] # 10
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 3, C3, [512, false]]
  - [-1, 1, Conv, [256]] # 14
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 3, C3, [256, false]] # 17: P3
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 14], 1, Concat, [1]]
  - [-1, 3, C3, [512, false]] # 20: P4
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 10], 1, Concat, [1]]
  - [-1, 3, C3, [1024, false]] # 23: P5
  - [[17, 20, 23], 1, AnchorDetect, [nc, anchors]]
