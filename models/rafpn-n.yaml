# The recommended model: a lean R-AFPN on MobileNetV4, as fast on a CPU as YOLO26n.
nc: 10
widths: [48, 64, 96] # of P3, P4 and P5
shallow: 16 # of P2
box_width: 32
refine: 0 # 3x3 convolutions after SIE's and RAFF's own

backbone:
  - [-1, 1, TimmBackbone, [mobilenetv4_conv_small.e2400_r224_in1k, {without: [blocks.4]}]] # 0: B2-B5

head:
  - [0, 1, Level, [[1, 2, 3]]] # 1: B3-B5
  - [-1, 1, RAFF, [widths, {mode: nearest, block: Conv, depth: refine}]] # 2: lateral and fused maps
  - [0, 1, Level, [0]] # 3: B2
  - [-1, 1, SIE, [shallow, {acmix: false, block: Conv, depth: refine}]] # 4: P2
  - [[4, 2], 1, HFF, [{keep_shallow: false, block: Conv}]] # 5: P3-P5; P2 feeds them, and has no head
  - [-1, 1, LeanDetect, [nc, box_width]]

defaults: # the scale follows the labels
  crop: auto
  epochs: 100
  batch: 8
  nbs: 8
  optimizer: Muon
  lr0: 0.003
  backbone_lr: 0.3
  lrf: 0.01
  momentum: 0.9
  weight_decay: 0.05
  warmup_epochs: 0.2
  mosaic: 1.0
  close_mosaic: 0
  scale: [0.5, 1.4]
  translate: 0.0
  fliplr: 0.5
  hsv_h: 0.015
  hsv_s: 0.5
  hsv_v: 0.3
  deterministic: false # a CPU is repeatable either way; on a GPU it costs speed
  iou: 0.6

fine_tuning: # over `defaults:`, when training starts from a checkpoint of this model
  epochs: auto
  lr0: 0.002
  backbone_lr: 1.0
