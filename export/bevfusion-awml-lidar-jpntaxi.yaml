# TIER IV's BEVFusion-L, `jpntaxi_base` 2.7.1: the same network, trained for another vehicle.
extends: bevfusion-awml-lidar-j6gen2
checkpoint: https://download.autoware-ml-model-zoo.tier4.jp/autoware-ml/models/bevfusion/bevfusion-l/jpntaxi_base/v2.7.1/best_epoch_30.pth
