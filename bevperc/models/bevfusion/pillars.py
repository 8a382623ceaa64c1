"""The other LiDAR branch: MIT's pillars. Row 0 of each tensor is for no pillar."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.base import Stage
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.lidar import to_bev
from bevperc.models.bevfusion.lidar_config import PillarConfig
from bevperc.models.bevfusion.voxels import COUNT, Voxelizer
from bevperc.models.layers.blocks import NormedLayer
from bevperc.tensors import TensorSpec
from bevperc_plugins import gather_voxel_points


class PillarTables(Voxelizer):
    def __init__(self, config: BevFusionConfig) -> None:
        lidar = config.lidar
        assert isinstance(lidar, PillarConfig)
        super().__init__(config, lidar.cells(config.range))
        rows = lidar.max_voxels + 1
        self.output_specs = {
            "pillar_points": TensorSpec("float32", (rows, lidar.points_per_voxel, len(config.points.columns))),
            "pillar_sizes": TensorSpec("int32", (rows,)),
            "pillar_centers": TensorSpec("float32", (rows, 2)),
            "dense_rows": TensorSpec("int32", self.grid.shape),
            "sites_needed": COUNT,
        }

    def forward(self, points: Tensor, usable: Tensor) -> dict[str, Tensor]:
        sites, members, sizes = gather_voxel_points(points, usable, self.corner, self.voxel_size, self.grid)
        corner, sides = self.corner[:2], self.voxel_size[:2]
        cells = ((members[:, 0, :2] - corner) / sides).floor()  # As the voxelization finds them.
        return {
            "pillar_points": members,
            "pillar_sizes": sizes,
            "pillar_centers": cells * sides + (sides / 2 + corner),
            "dense_rows": sites.dense_rows(),
            "sites_needed": sites.needed,
        }


class PillarNet(Stage):
    """PillarFeatureNet. A pillar's padding takes part in every maximum; the weights were trained that way."""

    inputs = ("pillar_points", "pillar_sizes", "pillar_centers")
    outputs = ("pillar_features",)
    row_sizes = "pillar_sizes"
    keep_fp32 = ("first",)  # Its input is metres.
    slots: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        lidar = config.lidar
        assert isinstance(lidar, PillarConfig)
        self.with_distance = lidar.with_distance
        # Every layer but the last is half as wide as its setting says, and passes on the pillar's maximum too.
        inputs = len(config.points.columns) + 5 + lidar.with_distance, *(width // 2 * 2 for width in lidar.widths[:-1])
        outputs = *(width // 2 for width in lidar.widths[:-1]), lidar.widths[-1]
        pairs = zip(inputs, outputs, strict=True)
        first, *rest = (NormedLayer(nn.Linear(*pair, bias=False), lidar.norm_eps) for pair in pairs)
        self.first, self.rest = first, nn.ModuleList(rest)
        self.register_buffer("slots", torch.arange(lidar.points_per_voxel, dtype=torch.int32), persistent=False)

    def forward(self, pillar_points: Tensor, pillar_sizes: Tensor, pillar_centers: Tensor) -> dict[str, Tensor]:
        xyz, sizes = pillar_points[..., :3], pillar_sizes[:, None, None]
        means = xyz.sum(1, keepdim=True) / sizes.float().clamp(min=1)
        columns = [pillar_points, xyz - means, xyz[..., :2] - pillar_centers[:, None]]
        if self.with_distance:
            columns.append(xyz.square().sum(2, keepdim=True).sqrt())
        rows = self.first(torch.cat(columns, dim=2) * (self.slots[:, None] < sizes).float()).to(self.dtype)
        for layer in self.rest:
            # The layer reads each row beside the maximum, whose part of the product is the same for all the rows.
            weight, bias, width = layer.get_parameter("conv.weight"), layer.get_parameter("conv.bias"), rows.shape[2]
            shared = F.linear(rows.amax(1, keepdim=True), weight[:, width:], bias)
            rows = (F.linear(rows, weight[:, :width]) + shared).relu_()
        return {"pillar_features": rows.amax(1) * (pillar_sizes[:, None] > 0).to(rows.dtype)}


class PillarScatter(Stage):
    inputs = ("pillar_features", "dense_rows")
    outputs = ("lidar_bev",)

    def forward(self, pillar_features: Tensor, dense_rows: Tensor) -> dict[str, Tensor]:
        return {"lidar_bev": to_bev(pillar_features, dense_rows)}
