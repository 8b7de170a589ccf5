nc: 1
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, FasterGhostBottleneck, [8, 8, 2]]
  - [-1, 1, MSP, [8, 2]]
  - [-1, 1, Conv, [8, 3, 2]]
head:
  - [[1, 2], 1, RAFF, [[8, 8]]]
  - [-1, 1, RAFFResidual, []]
  - [-1, 1, Level, [0]]
  - [[-1, 1], 1, WeightedSum, []]
  - [[-1, 2, 3], 1, Project, [8]]
  - [-1, 1, Detect, [nc]]
reg_max: 1
