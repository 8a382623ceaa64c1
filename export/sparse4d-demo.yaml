# The small Sparse4D v3 of `bevperc demo`. It has no trained weights.
model: sparse4d
version: 3
cameras: [front, left, back, right]
classes: [car, bicycle, pedestrian]
images: {source_size: [180, 320], input_size: [64, 160]}
backbone: {depth: 14, width: 8}
width: 64
layers: 3
instances: 96
bank_size: 64
boxes: 40
