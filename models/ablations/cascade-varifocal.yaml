# The Cropmix baseline with varifocal loss alone.
base: cascade-cropmix.yaml
loss: varifocal
