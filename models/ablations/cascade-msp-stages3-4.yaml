# MSP in stages 3-4.
base: cascade-r50-fpn.yaml
msp: [3, 4]
