# FasterDet that fuses by concat.
base: cascade-fasterdet.yaml
fusion: concat
