# ASFF upsamples in area mode.
base: yolov5l-rafpn.yaml
upsample: area
