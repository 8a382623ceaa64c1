"""Sparse4D's training: drives are played in order, and the instance that found an object keeps it."""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.demo import CLASSES, drive
from bevperc.models import create_model
from bevperc.models.base import Motion
from bevperc.models.loading import load_config
from bevperc.models.sparse4d.bank import Bank
from bevperc.models.sparse4d.decoder import Decoder
from bevperc.models.sparse4d.image_encoder import FIRST_STRIDE
from bevperc.models.weights import fold
from bevperc.result import Boxes
from bevperc_plugins.deformable_aggregation.reference import project
from bevperc_plugins.dispatch import use
from training.losses import UNMATCHED, box_columns, box_errors, focal, match
from training.trainee import FIRST_SEED, Losses, Trainee

STREAMS = 6  # Drives that take turns, so that one step's frames are unlike the last's.
FRAMES_PER_STEP = 2
DRIVE_LENGTH = 12
MATCH_DISTANCE = 3.0
LOYALTY = 2.0  # Metres by which a rival must be nearer to take an object from the instance that tracks it.
PULL_DISTANCE = 4.0  # Instances this near to an object learn its box, matched or not.
HINT_COLUMNS = 3  # An object's log distance, and the cosine and sine of its yaw from the line of sight.


class Example(NamedTuple):
    tensors: dict[str, Tensor]
    truth: Boxes
    points: Tensor


class Sparse4DTrainee(Trainee):
    steps = 6000

    def __init__(self, preset: Path) -> None:
        super().__init__(create_model(load_config(preset)))
        decoder = self.stages["decoder"]
        assert isinstance(decoder, Decoder)
        self.decoder = decoder
        self.hints = nn.Linear(decoder.config.width, len(CLASSES) + 1 + HINT_COLUMNS)
        for module in (*decoder.layers, decoder.first_classes, decoder.last_classes, decoder.quality):
            self.tap(module)
        self._initialize()
        self.drives = self.replay(self._drive, kept=160, uses=3)
        self.streams = cycle([self._stream() for _ in range(STREAMS)])

    def losses(self) -> Iterator[Losses]:
        return map(next, islice(self.streams, FRAMES_PER_STEP))

    @torch.no_grad()
    def _initialize(self) -> None:
        """The model's own initial values suit a model that is never trained."""
        decoder = self.decoder
        truths = [next(drive(FIRST_SEED + offset, 1))[1].boxes for offset in range(200)]
        boxes = torch.cat([box_columns(truth) for truth in truths if truth])
        decoder.anchor[:, :2] = _cluster(boxes[:, :2], len(decoder.anchor))
        decoder.anchor[:, 2:10] = boxes[:, 2:].mean(0)
        decoder.instance_feature.zero_().requires_grad_(False)
        # In raw metres, a position would swamp the biases, and the norm would leave only its direction.
        decoder.anchor_encoder.get_parameter("pos_fc.0.weight").mul_(0.1)
        for layer in decoder.layers:
            layer.get_parameter("refinement.scale").copy_(torch.tensor([1, 1, 0.2, 0.5, 0.5, 0.5, 1, 1, 0.5, 0.5, 0]))
            layer.get_parameter("refinement.layers.10.weight").mul_(0.1)
            layer.get_parameter("aggregation.weights_fc.weight").mul_(0.1)
        for head in (decoder.first_classes, decoder.last_classes):
            head.get_parameter("6.bias").fill_(-3)

    def _drive(self, seed: int) -> list[Example]:
        examples = []
        previous = motion = None
        for frame, truth in drive(seed, DRIVE_LENGTH):
            assert truth.boxes is not None and frame.points is not None
            if previous:
                previous_to_current = np.linalg.inv(np.asarray(frame.pose)) @ previous.pose
                motion = Motion(frame.timestamp - previous.timestamp, previous_to_current)
            examples.append(Example(self.prepare(frame, motion), truth.boxes, torch.from_numpy(frame.points[:, :3])))
            previous = frame
        return examples

    def _stream(self) -> Iterator[Losses]:
        while True:
            state = {name: entry.spec.zeros() for name, entry in self.model.state.items()}
            trackers: dict[int, int] = {}
            for example in next(self.drives):
                fold(self.decoder)
                with use("reference"):  # The CPU path's gradient is slow.
                    outputs = self(example.tensors | state)
                yield self._box_losses(example.truth, outputs, state, trackers) | self._hint_losses(example, outputs)
                state = {name: outputs[entry.output].detach() for name, entry in self.model.state.items()}

    def _box_losses(
        self, truth: Boxes, outputs: dict[str, Tensor], state: dict[str, Tensor], trackers: dict[int, int]
    ) -> Losses:
        """`trackers` holds the id of each object's instance, and is brought up to date."""
        if not len(truth):
            return {}
        assert truth.track_ids is not None
        decoder, wanted = self.decoder, box_columns(truth)
        classes = F.one_hot(torch.from_numpy(truth.labels), len(CLASSES)).float()
        layers = [self.tapped[layer][0][1] for layer in decoder.layers]
        (first_logits,), (logits,) = self.tapped[decoder.first_classes], self.tapped[decoder.last_classes]

        # The first layer only proposes, so any number of its instances may stand for one object.
        _, nearest = torch.cdist(decoder.anchor[:, :2], wanted[:, :2]).min(1)
        closeness = (-(layers[0][:, :2] - wanted[nearest, :2]).detach().square().sum(1, keepdim=True) / 3).exp()
        losses = {"proposals": 0.2 * focal(first_logits, classes[nearest] * closeness)}

        filled = outputs["bank_filled"]
        bank = Bank(filled, state["bank_features"], state["bank_anchors"], state["bank_confidences"])
        ids, _ = bank.identify(state["bank_ids"], state["id_counter"], len(logits))
        tracks = ids[:, None] == torch.tensor([trackers.get(track, UNMATCHED) for track in truth.track_ids.tolist()])
        distances = torch.cdist(layers[-1][:, :2], wanted[:, :2]).detach()
        costs = distances - 2 * logits.sigmoid() @ classes.T - LOYALTY * tracks
        columns = match(costs.where(distances < MATCH_DISTANCE, torch.inf))
        matched = columns != UNMATCHED
        trackers.update(zip(truth.track_ids[columns[matched].numpy()].tolist(), ids[matched].tolist(), strict=True))
        right = classes[columns] * matched[:, None]
        losses["classes"] = 0.15 * F.binary_cross_entropy_with_logits(logits, right, reduction="sum")

        losses["first"] = 0.1 * _pull(layers[0], decoder.anchor, wanted)
        for index, anchors in enumerate(layers[1:], start=1):
            losses[f"pull_{index}"] = 0.03 * _pull(anchors, anchors, wanted)
            losses[f"boxes_{index}"] = 0.1 * box_errors(anchors[matched], wanted[columns[matched]]).sum()

        # The final score is the class score times this, which should fall as the centre's error grows.
        best = logits.amax(1).sigmoid().topk(decoder.config.boxes).indices
        centerness = (-distances.amin(1)[best].square() / 4).exp()
        losses["quality"] = F.binary_cross_entropy_with_logits(self.tapped[decoder.quality][0][:, 0], centerness)
        return losses

    def _hint_losses(self, example: Example, outputs: dict[str, Tensor]) -> Losses:
        """A head that is then thrown away tells from the finest features what each LiDAR point lies on.

        From the boxes alone, the image encoder would learn far more slowly.
        """
        if not len(example.truth):
            return {}
        boxes, points = box_columns(example.truth), example.points
        x, y, z = (points[:, None] - boxes[:, :3]).unbind(2)
        sin, cos = boxes[:, 6], boxes[:, 7]
        offsets = torch.stack([cos * x + sin * y, cos * y - sin * x, z], dim=2)
        on_object, owners = (offsets.abs() < boxes[:, 3:6].exp() / 2 + 0.03).all(2).max(1)
        labels = torch.from_numpy(example.truth.labels)[owners].where(on_object, len(CLASSES))
        # A near truck has a hundred times the points of a far pedestrian.
        groups = (owners + 1) * on_object
        weights = groups.bincount()[groups] ** -0.75
        turns = torch.atan2(sin, cos) - torch.atan2(boxes[:, 1], boxes[:, 0])
        wanted = torch.stack([4 * (boxes[:, :2].norm(dim=1) / 14).log(), turns.cos(), turns.sin()], dim=1)[owners]

        height, width = self.decoder.config.images.input_size
        size = height // FIRST_STRIDE, width // FIRST_STRIDE
        maps = self.hints(outputs["features"][:, : size[0] * size[1]]).unflatten(1, size)
        pixels, visible = project(points[None], example.tensors["projections"] / torch.tensor([[width], [height], [1]]))
        cameras, _, seen = visible.nonzero(as_tuple=True)
        columns, rows = (pixels[cameras, 0, seen] * torch.tensor(size[::-1])).long().T
        logits, hints = maps[cameras, rows, columns].split([len(CLASSES) + 1, HINT_COLUMNS], dim=1)
        return {
            "point_classes": 0.1 * weights[seen] @ F.cross_entropy(logits, labels[seen], reduction="none"),
            "point_hints": 0.05 * (weights * on_object)[seen] @ (hints - wanted[seen]).abs().sum(1),
        }


def _pull(anchors: Tensor, origins: Tensor, wanted: Tensor) -> Tensor:
    """Draws each instance to the box nearest to its origin. Far ones learn all but the place, which keeps them sane."""
    distances, nearest = torch.cdist(origins[:, :2], wanted[:, :2]).min(1)
    near = distances < PULL_DISTANCE
    goals = wanted[nearest]
    goals[~near, :2] = origins[~near, :2].detach()
    return box_errors(anchors, goals) @ torch.where(near, 0.3, 0.03)


def _cluster(points: Tensor, count: int) -> Tensor:
    """The centres that k-means finds."""
    centers = points[torch.randperm(len(points))[:count]]
    for _ in range(20):
        members = F.one_hot(torch.cdist(points, centers).argmin(1), count).T.float()
        centers = (members @ points + centers) / (members.sum(1, keepdim=True) + 1)
    return centers
