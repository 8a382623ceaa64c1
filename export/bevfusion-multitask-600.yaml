# Full-size images and LiDAR to boxes and a 600 x 600 map, for thin classes. No checkpoint of it is public.
model: bevfusion
range: {x: [-54, 54], y: [-54, 54], z: [-5, 3]}
cameras: [CAM_FRONT, CAM_FRONT_RIGHT, CAM_FRONT_LEFT, CAM_BACK, CAM_BACK_LEFT, CAM_BACK_RIGHT]
images: {source_size: [900, 1600], input_size: [896, 1600]}
camera: {lift: depth-lss, cell: 0.2, downsample: 1}
lidar: {voxel_size: [0.075, 0.075, 0.2], max_voxels: 160000, resample: true}
decoder: null
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
detection:
  type: transfusion
  box_range: {x: [-61.2, 61.2], y: [-61.2, 61.2], z: [-10, 10]}
  no_peak_test: [pedestrian, traffic_cone]
map:
  type: aspp
  classes: [drivable_area, ped_crossing, walkway, stop_line, carpark_area, divider]
  x: [-50, 50]
  y: [-50, 50]
  cell: 0.16666666666666666
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
