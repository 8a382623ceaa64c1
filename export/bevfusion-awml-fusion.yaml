# TIER IV's BEVFusion-CL: cameras and LiDAR to boxes. No checkpoint of this network is published.
extends: bevfusion-awml-lidar
checkpoint: null
points: {columns: [x, y, z, intensity, age]}
cameras: [CAM_FRONT, CAM_FRONT_LEFT, CAM_BACK_LEFT, CAM_FRONT_RIGHT, CAM_BACK_RIGHT]
# Its training config gives no image size, so this is only a stand-in. Give yours, and keep `scale`.
images: {source_size: [900, 1600], input_size: [384, 768], scale: 0.32, pad_to_largest: true}
camera: {lift: depth-lss, wide_depth_net: true, depth: [1, 130], depth_step: 1, cell: 0.68}
lidar: {encoding: null}
fuser_kernel: 5
