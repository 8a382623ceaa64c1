# MIT's BEVFusion: LiDAR to a map.
model: bevfusion
checkpoint: https://www.dropbox.com/scl/fi/mi3w6uxvytdre9i42r9k7/lidar-only-seg.pth?rlkey=rve7hx80u3en1gfoi7tjucl72&dl=1
range: {x: [-51.2, 51.2], y: [-51.2, 51.2], z: [-5, 3]}
lidar: {voxel_size: [0.1, 0.1, 0.2], max_voxels: 120000}
decoder: {type: second}
map:
  classes: [drivable_area, ped_crossing, walkway, stop_line, carpark_area, divider]
  x: [-50, 50]
  y: [-50, 50]
  cell: 0.5
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
