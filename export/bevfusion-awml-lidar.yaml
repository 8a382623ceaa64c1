# TIER IV's BEVFusion-L, `t4base` 2.7.0: LiDAR without intensity to boxes.
model: bevfusion
lineage: awml
checkpoint: https://download.autoware-ml-model-zoo.tier4.jp/autoware-ml/models/bevfusion/bevfusion-l/t4base/v2.7.0/best_epoch_48.pth
range: {x: [-122.4, 122.4], y: [-122.4, 122.4], z: [-3, 5]}
points: {columns: [x, y, z, age], sweeps: 1, pad_lone_scan: false}
lidar:
  voxel_size: [0.17, 0.17, 0.2]
  max_voxels: 160000
  encoding: {octaves: 4, low: [-122.4, -122.4, -3, 0], high: [122.4, 122.4, 5, 0.2]}
decoder: {type: second}
classes: [car, truck, bus, bicycle, pedestrian]
detection:
  type: transfusion
  box_range: {x: [-200, 200], y: [-200, 200], z: [-10, 10]}
  proposals: 500
  no_peak_test: [pedestrian]
reference: {x: 0, y: 0, z: 0, yaw: 0} # base_link.
