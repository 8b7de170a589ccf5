# MSP in stages 1-4.
base: cascade-r50-fpn.yaml
msp: [1, 2, 3, 4]
