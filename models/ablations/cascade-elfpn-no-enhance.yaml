# E-LFPN without its enhancement branch.
base: cascade-elfpn.yaml
enhance: false
