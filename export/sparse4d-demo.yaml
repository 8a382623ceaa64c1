# A small Sparse4D v3, trained on the generated scene of `bevperc.demo` by `python -m training sparse4d`.
model: sparse4d
version: 3
checkpoint: sparse4d-demo.pth
cameras: [front, left, back, right]
trained_cameras: 4
classes: [car, truck, pedestrian]
images: {source_size: [288, 640], input_size: [96, 320]}
backbone: {depth: 14, width: 16}
width: 64
layers: 3
instances: 96
bank_size: 32
boxes: 40
reference: {z: 2.4, yaw: -90}
