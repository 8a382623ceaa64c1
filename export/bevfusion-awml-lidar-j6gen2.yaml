# TIER IV's BEVFusion-L, `j6gen2_base` 2.7.1: LiDAR with intensity to boxes.
extends: bevfusion-awml-lidar
checkpoint: https://download.autoware-ml-model-zoo.tier4.jp/autoware-ml/models/bevfusion/bevfusion-l/j6gen2_base/v2.7.1/best_epoch_28.pth
points: {columns: [x, y, z, intensity, age]}
lidar:
  encoding: {octaves: 5, low: [-122.4, -122.4, -3, 0, 0], high: [122.4, 122.4, 5, 255, 0.2]}
