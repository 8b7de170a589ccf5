# FasterDet that fuses by sum.
base: cascade-fasterdet.yaml
fusion: sum
