# MSP with plain dilated convolutions.
base: cascade-msp.yaml
deform: false
