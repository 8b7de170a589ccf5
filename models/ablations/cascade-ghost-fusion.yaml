# FasterDet with the baseline's loss and sampling.
base: cascade-fasterdet.yaml
loss: softmax
sampling: random
