# AFPN.
base: yolov5l-raff.yaml
head:
  - [[4, 6, 9], 1, AFPN, []]
  - [-1, 1, AnchorDetect, [nc, anchors]]
