# MIT's PointPillars with TransFusion: LiDAR to boxes. No checkpoint of it is published.
extends: bevfusion-det-lidar
checkpoint: null
range: {x: [-51.2, 51.2], y: [-51.2, 51.2]}
lidar: {type: pillars, voxel_size: [0.2, 0.2, 8], max_voxels: 60000, points_per_voxel: 20, widths: [64, 64]}
decoder: {widths: [64, 128, 256], layers: [4, 6, 6], strides: [2, 2, 2], neck_width: 128, upsample: [0.5, 1, 2]}
