# ASFF upsamples in bicubic mode.
base: yolov5l-rafpn.yaml
upsample: bicubic
