# MIT's ResNet-50 with a SECONDFPN neck: cameras to boxes. No checkpoint of it is published.
extends: bevfusion-det-camera
checkpoint: null
camera:
  backbone: {type: resnet, depth: 50}
  neck: {widths: [128, 128, 128, 128], upsample: [0.25, 0.5, 1, 2]}
  depth_step: 1
  width: 64
  cell: 0.8
  downsample: 1
