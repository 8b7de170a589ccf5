# The baseline with E-LFPN alone.
base: cascade-msp-elfpn.yaml
msp: []
loss: softmax
sampling: random
defaults:
  cropmix: 0.0
