# The baseline with MSP alone, in stages 2-4.
base: cascade-r50-fpn.yaml
msp: [2, 3, 4]
