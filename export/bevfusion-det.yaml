# MIT's BEVFusion: cameras and LiDAR to boxes.
model: bevfusion
checkpoint: https://www.dropbox.com/scl/fi/ulaz9z4wdwtypjhx7xdi3/bevfusion-det.pth?rlkey=ovusfi2rchjub5oafogou255v&dl=1
range: {x: [-54, 54], y: [-54, 54], z: [-5, 3]}
cameras: [CAM_FRONT, CAM_FRONT_RIGHT, CAM_FRONT_LEFT, CAM_BACK, CAM_BACK_LEFT, CAM_BACK_RIGHT]
images: {source_size: [900, 1600], input_size: [256, 704], scale: 0.48}
camera: {lift: depth-lss, cell: 0.3}
lidar: {voxel_size: [0.075, 0.075, 0.2], max_voxels: 160000}
decoder: {type: second}
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
detection:
  type: transfusion
  box_range: {x: [-61.2, 61.2], y: [-61.2, 61.2], z: [-10, 10]}
  no_peak_test: [pedestrian, traffic_cone]
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
