# A small BEVFusion, trained on the generated scene of `bevperc.demo` by `python -m training bevfusion`.
model: bevfusion
checkpoint: bevfusion-demo.pth
range: {x: [-24, 24], y: [-24, 24], z: [-2.2, 1.4]} # It starts just above the road, so only the cameras see that.
points: {sweeps: 0} # It was trained on single scans.
max_points: 16384
cameras: [front, left, back, right]
images: {source_size: [288, 640], input_size: [96, 320]}
camera:
  backbone: {type: resnet, depth: 14, width: 8}
  neck_width: 48
  lift: lss
  depth: [2, 30]
  depth_step: 0.5
  width: 16
  cell: 0.8
  downsample: 1
lidar: {voxel_size: [0.1, 0.1, 0.15], max_voxels: 6000, widths: [8, 8, 16, 32], site_capacity: [2, 1.25, 0.75, 0.5]}
fuser_width: 32
decoder: {type: second, widths: [32, 64], layers: [2, 3], neck_width: 16}
classes: [car, truck, pedestrian]
detection:
  type: transfusion
  box_range: {x: [-24, 24], y: [-24, 24], z: [-5, 3]}
  width: 32
  proposals: 40
map: {classes: [drivable_area, markings], x: [-24, 24], y: [-24, 24], cell: 0.4}
reference: {z: 2.4, yaw: -90}
