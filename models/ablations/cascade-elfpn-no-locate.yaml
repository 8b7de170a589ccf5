# E-LFPN without its location branch.
base: cascade-elfpn.yaml
locate: false
