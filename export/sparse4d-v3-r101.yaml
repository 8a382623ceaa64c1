# Sparse4D v3 with ResNet-101 at 512x1408, as its paper reports. No checkpoint of it is published.
extends: sparse4d-v3-r50
checkpoint: null
images: {input_size: [512, 1408]}
backbone: {depth: 101}
