# V1 without E-LFPN.
base: cascade-msp-elfpn.yaml
enhance: false
locate: false
