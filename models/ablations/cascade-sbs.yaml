# The baseline with the sample balance strategy alone.
base: cascade-r50-fpn.yaml
loss: focal
sampling: category
