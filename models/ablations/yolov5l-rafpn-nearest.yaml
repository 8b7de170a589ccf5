# ASFF upsamples in nearest mode.
base: yolov5l-rafpn.yaml
upsample: nearest
