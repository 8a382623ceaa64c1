"""BEVFusion: cameras, LiDAR or both, to boxes, a map or both. BEV tensors are `[1, channel, x, y]`."""
