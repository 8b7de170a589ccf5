# A P2 level without ACmix.
base: yolov5l-rafpn.yaml
head:
  - [[4, 6, 9], 1, RAFF, [[128, 256, 512], {mode: upsample}]] # 10
  - [2, 1, SIE, [{acmix: false}]] # 11
  - [[11, 10], 1, HFF, []]
  - [-1, 1, AnchorDetect, [nc, anchors]]
