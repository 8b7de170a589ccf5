# RAFF alone, on P3-P5. The other three-level ablations take their anchors from here.
base: yolov5l-rafpn.yaml
anchors:
  - [10, 13, 16, 30, 33, 23]
  - [30, 61, 62, 45, 59, 119]
  - [116, 90, 156, 198, 373, 326]
head:
  - [[4, 6, 9], 1, RAFF, [[128, 256, 512], {mode: upsample}]]
  - [-1, 1, RAFFResidual, []]
  - [-1, 1, AnchorDetect, [nc, anchors]]
