# The thesis's V1 backbone and neck under YOLOv5's anchor head, with the R-AFPN paper's anchors and recipe.
base: yolov5l-rafpn.yaml
nc: 10
scales: null

backbone:
  - [-1, 1, ResNet50, [{msp: [2, 3, 4]}]] # 0: C2-C5

head:
  - [-1, 1, FPN, [256]] # 1: P2-P5
  - [-1, 1, ELFPN, []] # 2
  - [-1, 1, AnchorDetect, [nc, anchors]]

defaults:
  warmup_bias_lr: 0.0 # the usual 0.1 would wreck the pretrained BatchNorm biases and MSP's offsets
