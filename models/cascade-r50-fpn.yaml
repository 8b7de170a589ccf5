# The thesis's baseline: Cascade R-CNN on ResNet-50 and FPN, with its recipe. Ablations change the keys below.
nc: 10
msp: [] # the ResNet stages that use MSP
deform: true # within MSP
anchor_size: 32 # pixels on P2. The thesis keeps this default, though it misses most drone targets.
loss: softmax # or focal, varifocal
sampling: random # or category

backbone:
  - [-1, 1, ResNet50, [msp, deform]] # 0: C2-C5

head:
  - [-1, 1, FPN, [256]] # 1: P2-P5
  - [-1, 1, CascadeDetect, [nc, anchor_size, loss, sampling]]

defaults:
  imgsz: 1216
  epochs: 24
  patience: 0
  batch: 4
  nbs: 16 # with the head's gain of 1/16, a step is the mean over 16 images
  optimizer: SGD
  lr0: 0.02
  lrf: 0.01
  cos_lr: true
  momentum: 0.9
  weight_decay: 0.0001
  warmup_epochs: 1.25 # 500 steps on VisDrone
  warmup_momentum: 0.9
  warmup_bias_lr: 0.0
  fliplr: 0.5
  mosaic: 0.0
  scale: 0.0
  translate: 0.0
  hsv_h: 0.0
  hsv_s: 0.0
  hsv_v: 0.0
  deterministic: false # on a GPU, RoIAlign's repeatable form is many times slower
  iou: 0.5
