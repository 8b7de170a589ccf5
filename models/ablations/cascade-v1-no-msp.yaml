# V1 without MSP.
base: cascade-msp-elfpn.yaml
msp: []
