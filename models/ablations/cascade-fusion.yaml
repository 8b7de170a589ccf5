# The Cropmix baseline with CascadeFusionFPN alone. It fuses at 256 channels, as ResNet's own are too wide.
base: cascade-cropmix.yaml
head:
  - [-1, 1, CascadeFusionFPN, [256, {widths: [256, 256, 256, 256]}]]
  - [-1, 1, CascadeDetect, [nc, anchor_size, loss, sampling]]
