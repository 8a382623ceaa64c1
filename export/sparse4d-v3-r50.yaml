# Sparse4D v3 as published for nuScenes: detection and tracking.
model: sparse4d
version: 3
checkpoint: https://github.com/HorizonRobotics/Sparse4D/releases/download/v3.0/sparse4dv3_r50.pth
cameras: [CAM_FRONT, CAM_FRONT_RIGHT, CAM_FRONT_LEFT, CAM_BACK, CAM_BACK_LEFT, CAM_BACK_RIGHT]
trained_cameras: 6
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
images: {source_size: [900, 1600], input_size: [256, 704]}
backbone: {depth: 50}
instances: 900
bank_size: 600
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
