# MIT's BEVFusion: cameras to boxes.
model: bevfusion
checkpoint: https://www.dropbox.com/scl/fi/pxfaz1nc07qa2twlatzkz/camera-only-det.pth?rlkey=f5do81fawie0ssbg9uhrm6p30&dl=1
range: {x: [-51.2, 51.2], y: [-51.2, 51.2], z: [-5, 3]}
cameras: [CAM_FRONT, CAM_FRONT_RIGHT, CAM_FRONT_LEFT, CAM_BACK, CAM_BACK_LEFT, CAM_BACK_RIGHT]
images: {source_size: [900, 1600], input_size: [256, 704], scale: 0.48}
camera: {lift: lss, cell: 0.4}
decoder: {type: resnet}
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
detection:
  type: center
  box_range: {x: [-61.2, 61.2], y: [-61.2, 61.2], z: [-10, 10]}
  tasks:
    - {classes: [car], nms_squared_distance: 4}
    - {classes: [truck, construction_vehicle]}
    - {classes: [bus, trailer]}
    - {classes: [barrier], nms_squared_distance: 1}
    - {classes: [motorcycle, bicycle]}
    - {classes: [pedestrian, traffic_cone], nms_scales: [2.5, 4]}
reference: {x: 0.94, z: 1.84, yaw: -90} # nuScenes' LIDAR_TOP.
