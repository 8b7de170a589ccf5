# No P2 level: HFF starts at P3.
base: yolov5l-raff.yaml
head:
  - [[4, 6, 9], 1, RAFF, [[128, 256, 512], {mode: upsample}]] # 10
  - [-1, 1, HFF, []]
  - [-1, 1, AnchorDetect, [nc, anchors]]
