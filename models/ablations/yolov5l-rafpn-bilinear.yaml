# ASFF upsamples in bilinear mode.
base: yolov5l-rafpn.yaml
upsample: bilinear
