# cascade-rafpn.yaml at a quarter of the width and with a quarter of the RoIs. It trains on a CPU.
base: cascade-rafpn.yaml
scale: n
anchor_size: 8
samples: 128
train_proposals: 500
