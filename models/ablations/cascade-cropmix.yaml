# The baseline with Cropmix alone. It is also the baseline of FasterDet's ablations.
base: cascade-r50-fpn.yaml
defaults:
  cropmix: 0.5
