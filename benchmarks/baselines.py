"""What a user gets without our operators: the same modules in PyTorch, with the operators' plain references.

To be fair to them, they keep our resize, index tables, transfers, and folded and joined weights. Their sparse tensors
are cut to the sites that the frames really have, since a reference works on every row that it is given.
"""

from collections.abc import Iterable
from unittest import mock

import torch
from torch import Tensor

from bevperc.backends.pytorch import PyTorch, module_runner
from bevperc.bundle import Bundle
from bevperc.frame import Frame
from bevperc.models import create_model
from bevperc.models.weights import load_stages
from bevperc.runtime.transfer import Transfer
from bevperc.tensors import Precision, Runner, Tensors
from bevperc_plugins import Fusion, Operator


def _reference(operator: Operator, *inputs: Tensor, **attributes: int) -> Tensor:
    return operator.reference(*inputs, **attributes)  # In plain sight of `torch.compile`, which may fuse it.


def _unfused(fusion: Fusion, *arguments: object) -> Tensor:
    return fusion.reference(*arguments)


class Baseline(PyTorch):
    """Eager fp32, or if `compiled`, fp16 under `torch.compile` and replayed as one CUDA graph."""

    def __init__(self, device: torch.device, frames: Iterable[Frame], *, compiled: bool) -> None:
        super().__init__(device, compiled=compiled)
        self.capturable, self._frames = compiled, frames

    def arithmetic(self, precision: Precision) -> Precision:
        return "fp16" if self.compiled else "fp32"

    def load(self, bundle: Bundle) -> dict[str, Runner]:
        rows, runners = self._rows_needed(bundle), {}
        stages = load_stages(create_model(bundle.manifest.config), bundle.weights(), self.arithmetic("fp32"))
        for name, stage in stages.items():
            if self.compiled:
                stage.compile(dynamic=False)
            runners[name] = _with_references(module_runner(stage, self.device), rows)
        return runners

    def _rows_needed(self, bundle: Bundle) -> dict[str, int]:
        model = create_model(bundle.manifest.config)
        if (step := model.preparations().get("prepare_lidar")) is None or "voxels" not in step.outputs:
            return {}
        inputs, prepare, most = (
            Transfer(model.inputs, self.device),
            module_runner(step, self.device),
            [0] * step.output_specs["sites_needed"].shape[0],
        )
        for frame in self._frames:
            inputs.upload(model.feed(frame, None))
            most = list(map(max, most, prepare(inputs.on_device.tensors)["sites_needed"].tolist()))
        rows = {f"{table}_{level}": 1 + count for level, count in enumerate(most) for table in ("within", "into")}
        return rows | {"voxels": 1 + most[0]}


def _with_references(run: Runner, rows: dict[str, int]) -> Runner:
    def run_plainly(tensors: Tensors) -> Tensors:
        with mock.patch.object(Operator, "__call__", _reference), mock.patch.object(Fusion, "__call__", _unfused):
            return run({name: tensor[: rows.get(name)] for name, tensor in tensors.items()})

    return run_plainly
