# MIT's BEVFusion: LiDAR to boxes.
model: bevfusion
checkpoint: https://www.dropbox.com/scl/fi/b1zvgrg9ucmv0wtx6pari/lidar-only-det.pth?rlkey=fw73bmdh57jxtudw6osloywah&dl=1
range: {x: [-54, 54], y: [-54, 54], z: [-5, 3]}
lidar: {voxel_size: [0.075, 0.075, 0.2], max_voxels: 160000}
decoder: {type: second}
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
detection:
  type: transfusion
  box_range: {x: [-61.2, 61.2], y: [-61.2, 61.2], z: [-10, 10]}
  no_peak_test: [pedestrian, traffic_cone]
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
