# VisDrone2019-DET, by the AISKYEYE team of Tianjin University. For non-commercial research.
format: visdrone
path: VisDrone2019 # in Ultralytics' datasets folder
train: VisDrone2019-DET-train/images
val: VisDrone2019-DET-val/images
test: VisDrone2019-DET-test-dev/images
names: [pedestrian, people, bicycle, car, van, truck, tricycle, awning-tricycle, bus, motor]
