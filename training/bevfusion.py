"""BEVFusion's training: a heatmap of centres, a box for each centre's nearest proposal, and the map."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.demo import drive
from bevperc.models import create_model
from bevperc.models.bevfusion.detection import TransFusionHead
from bevperc.models.bevfusion.lidar import SparseConv
from bevperc.models.loading import load_config
from bevperc.result import Boxes, Map, Result
from training.losses import UNMATCHED, box_columns, box_errors, focal, match
from training.trainee import Losses, Trainee

FRAMES_PER_STEP = 2
MATCH_DISTANCE = 2.0
HEAT_SPREADS = torch.tensor([0.7, 0.9, 0.5])  # Metres, by class.


class BevFusionTrainee(Trainee):
    steps = 4000

    def __init__(self, preset: Path) -> None:
        # This lineage's boxes are in the public convention.
        super().__init__(create_model(load_config(preset, lineage="mmdet3d")))
        for module in self.network.modules():
            if isinstance(module, SparseConv):
                module.forward = partial(_unfolded_convolution, module)  # type: ignore[method-assign]
        self.heatmap = self.network.get_submodule("fuser_heads.detection.heatmap_head")
        self.map = self.network.get_submodule("fuser_heads.map.classifier")
        self.tap(self.heatmap)
        self.tap(self.map)
        nn.init.constant_(self.heatmap.get_parameter("logits.bias"), -4)  # Nearly every cell is empty.
        self.examples = self.replay(self._example, kept=600, uses=3)

    def losses(self) -> Iterator[Losses]:
        head = self.stages["fuser_heads"].detection
        assert isinstance(head, TransFusionHead)
        for _ in range(FRAMES_PER_STEP):
            tensors, truth = next(self.examples)
            assert truth.boxes is not None and truth.map
            head.fold()
            outputs = self(tensors)
            cell_centers = (head.grid.cells + 0.5) * head.grid.cell_size + head.grid.corner
            yield {
                "heat": _heat_loss(self.tapped[self.heatmap][0][0].flatten(1), cell_centers, truth.boxes),
                **_box_losses(outputs, truth.boxes),
                **_map_losses(self.tapped[self.map][0][0], truth.map),
            }

    def _example(self, seed: int) -> tuple[dict[str, Tensor], Result]:
        frame, truth = next(drive(seed, 1))
        return self.prepare(frame), truth


def _unfolded_convolution(
    layer: SparseConv, features: Tensor, neighbours: Tensor, count: Tensor, *residual: Tensor
) -> Tensor:
    """The operator takes its batch norm folded into the weights, where it could not be trained."""
    taps = neighbours[1 : int(count) + 1].long()
    sums = features.index_select(0, taps.flatten()).view(len(taps), -1) @ layer.weight.flatten(0, 3)
    return sum(residual, F.pad(layer.norm(sums), (0, 0, 1, 0))).relu()


def _heat_loss(logits: Tensor, cell_centers: Tensor, truth: Boxes) -> Tensor:
    """The heat should be 1 in the cell nearest to each centre, and fall away round it."""
    wanted = torch.zeros_like(logits)
    for center, label in zip(torch.from_numpy(truth.centers[:, :2]), truth.labels, strict=True):
        squares = (cell_centers - center).square().sum(1)
        wanted[label] = wanted[label].maximum(((squares.min() - squares) / (2 * HEAT_SPREADS[label] ** 2)).exp())
    return 0.5 * focal(logits, wanted)


def _box_losses(outputs: dict[str, Tensor], truth: Boxes) -> Losses:
    centers, sizes, rest = outputs["boxes"].split([3, 3, 4], dim=1)
    found, wanted, scores = torch.cat([centers, sizes.log(), rest], dim=1), box_columns(truth), outputs["scores"]
    distances = torch.cdist(found[:, :2], wanted[:, :2])
    allowed = (distances < MATCH_DISTANCE) & (outputs["labels"][:, None] == torch.from_numpy(truth.labels))
    columns = match((distances - scores[:, None]).where(allowed, torch.inf))
    matched = columns != UNMATCHED
    return {
        "boxes": 0.1 * box_errors(found[matched], wanted[columns[matched]]).sum(),
        "scores": 0.05 * F.binary_cross_entropy(scores, matched.float(), reduction="sum"),
    }


def _map_losses(logits: Tensor, truth: Map) -> Losses:
    """Cross-entropy, and a soft IoU, without which thin lines would stay under a probability of a half."""
    wanted, found = torch.from_numpy(truth.probabilities), logits.sigmoid()
    overlaps = (found * wanted).sum((1, 2)) / (found + wanted - found * wanted).sum((1, 2))
    return {"map": 20 * F.binary_cross_entropy_with_logits(logits, wanted), "overlap": 2 * (1 - overlaps).sum()}
