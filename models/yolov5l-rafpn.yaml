# R-AFPN on YOLOv5, as in the paper, with its recipe. The paper's size is l; n, s, m and x resolve to this file.
nc: 1
upsample: bilinear # in ASFF: nearest, bilinear, bicubic or area
scales: # depth, width, most channels
  n: [0.33, 0.25, 1024]
  s: [0.33, 0.50, 1024]
  m: [0.67, 0.75, 1024]
  l: [1.00, 1.00, 1024]
  x: [1.33, 1.25, 1024]

anchors: # width, height in pixels; refitted to the data when the head trains from scratch
  - [2, 3, 10, 13, 33, 23] # P2
  - [10, 13, 16, 30, 33, 23] # P3
  - [30, 61, 62, 45, 59, 119] # P4
  - [116, 90, 156, 198, 373, 326] # P5

backbone: # YOLOv5 v6.0
  - [-1, 1, Conv, [64, 6, 2, 2]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 3, C3, [128]] # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 6, C3, [256]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 9, C3, [512]] # 6: stride 16
  - [-1, 1, Conv, [1024, 3, 2]]
  - [-1, 3, C3, [1024]]
  - [-1, 1, SPPF, [1024, 5]] # 9: stride 32

head:
  - [[4, 6, 9], 1, RAFF, [[128, 256, 512], {mode: upsample}]] # 10: lateral and fused maps, P3-P5
  - [2, 1, SIE, []] # 11: P2
  - [[11, 10], 1, HFF, []] # 12: P2-P5; closes RAFF's residual
  - [-1, 1, AnchorDetect, [nc, anchors]]

defaults:
  imgsz: 1024
  epochs: 300
  patience: 0 # the paper trains to the end
  batch: 4
  nbs: 64
  optimizer: SGD
  lr0: 0.01
  lrf: 0.1
  cos_lr: true
  momentum: 0.937
  weight_decay: 0.0005
  warmup_epochs: 3
  mosaic: 1.0
  close_mosaic: 0
  scale: 0.5
  translate: 0.1
  fliplr: 0.5
  hsv_h: 0.015
  hsv_s: 0.7
  hsv_v: 0.4
  deterministic: false # a CPU is repeatable either way; on a GPU it costs speed
  iou: 0.6
