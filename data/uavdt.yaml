# UAVDT, by Du et al. (ECCV 2018). The 20 official test sequences validate, and the other 30 train.
format: uavdt
path: UAVDT # in Ultralytics' datasets folder
train: UAV-benchmark-M
val: UAV-benchmark-M
names: [car, truck, bus]
