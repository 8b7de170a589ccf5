# RAFF and SIE, without HFF.
base: yolov5l-rafpn.yaml
head:
  - [[4, 6, 9], 1, RAFF, [[128, 256, 512], {mode: upsample}]] # 10
  - [-1, 1, RAFFResidual, []] # 11: P3-P5
  - [2, 1, SIE, []] # 12: P2
  - [[12, 11], 1, AnchorDetect, [nc, anchors]]
