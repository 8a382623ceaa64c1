# MIT's BEVFusion: cameras and LiDAR to a map.
model: bevfusion
checkpoint: https://www.dropbox.com/scl/fi/8lgd1hkod2a15mwry0fvd/bevfusion-seg.pth?rlkey=2tmgw7mcrlwy9qoqeui63tay9&dl=1
range: {x: [-51.2, 51.2], y: [-51.2, 51.2], z: [-5, 3]}
cameras: [CAM_FRONT, CAM_FRONT_RIGHT, CAM_FRONT_LEFT, CAM_BACK, CAM_BACK_LEFT, CAM_BACK_RIGHT]
images: {source_size: [900, 1600], input_size: [256, 704], scale: 0.48}
camera: {lift: lss, cell: 0.4}
lidar: {voxel_size: [0.1, 0.1, 0.2], max_voxels: 120000}
decoder: {type: second}
map:
  classes: [drivable_area, ped_crossing, walkway, stop_line, carpark_area, divider]
  x: [-50, 50]
  y: [-50, 50]
  cell: 0.5
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
