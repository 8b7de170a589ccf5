# The Cropmix baseline with Faster GhostNet alone.
base: cascade-cropmix.yaml
backbone:
  - [-1, 1, FasterGhostNet, []]
