"""Whether one stage's outputs agree with the reference's, judged through Polygraphy's comparator."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from polygraphy.comparator import Comparator, IterationResult, RunResults
from polygraphy.logger import G_LOGGER
from torch import Tensor

from bevperc.models.base import RowSet
from bevperc.tensors import Tensors


class Limits(NamedTuple):
    """Errors are relative to the reference's largest magnitude: a tensor's, or in a row set a column's."""

    error: float  # For a dense tensor's worst element, and for a row set's median row.
    row_error: float  # A row further than this from every reference row is unmatched.
    unmatched: float  # Rounding can tip a top-k or an image border, so this share of rows may be.
    on_average: bool = False  # Judge a dense tensor by root mean squares instead of its worst element.


LIMITS = {
    "fp32": Limits(error=5e-4, row_error=1e-2, unmatched=0.05),
    "fp16": Limits(error=0.05, row_error=0.1, unmatched=0.3, on_average=True),
    "int8": Limits(error=0.3, row_error=0.5, unmatched=0.6, on_average=True),
}
OUT_OF_RANGE = 3.0  # Even an unmatched row stays within this many times its column's magnitude.


@dataclass(frozen=True)
class Finding:
    name: str
    error: float
    passed: bool
    unmatched_rows: int | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        rows = "" if self.unmatched_rows is None else f", {self.unmatched_rows} rows unmatched"
        return f"{self.name}: error {self.error:.1e}{rows}"


def compare(
    inputs: Tensors, expected: Tensors, actual: Tensors, row_sets: Sequence[RowSet], limits: Limits
) -> list[Finding]:
    """One finding for each row set, and for each output that is in none."""
    in_sets = {name for rows in row_sets for name in rows.outputs}

    def judge(reference: Mapping[str, Tensor], candidate: Mapping[str, Tensor]) -> OrderedDict[str, Finding]:
        found = [_dense(name, reference[name], candidate[name], limits) for name in expected if name not in in_sets]
        found += [_rows(rows, inputs, reference, candidate, limits) for rows in row_sets]
        # Under an output's own name, Polygraphy would work out statistics of the whole tensor just to log them.
        return OrderedDict((f"finding {index}", finding) for index, finding in enumerate(found))

    runs = RunResults()
    for name, outputs in (("reference", expected), ("backend", actual)):
        runs.append((name, [IterationResult(OrderedDict(outputs), runner_name=name)]))
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        (accuracy,) = Comparator.compare_accuracy(runs, compare_func=judge)
    (verdict,) = accuracy["reference", "backend"]
    return list(verdict.values())


def _dense(name: str, expected: Tensor, actual: Tensor, limits: Limits) -> Finding:
    if not expected.is_floating_point():
        wrong = (expected != actual).sum().item() / expected.numel()
        return Finding(name, wrong, wrong == 0)
    gaps = (actual - expected).abs_()
    ratio = (
        gaps.norm() / expected.norm().clamp(min=1e-3)
        if limits.on_average
        else gaps.max() / _magnitude(expected.flatten())
    )
    error = ratio.nan_to_num(torch.inf).item()
    return Finding(name, error, error <= limits.error)


def _rows(rows: RowSet, inputs: Tensors, expected: Tensors, actual: Tensors, limits: Limits) -> Finding:
    tables: tuple[list[Tensor], list[Tensor]] = [], []
    plausible = True
    for name in rows.outputs:
        pair = [outputs[name].reshape(len(outputs[name]), -1) for outputs in (expected, actual)]
        if name in rows.ids:
            plausible &= len(pair[1].unique()) == len(pair[1])
            pair = [ids.where(torch.isin(ids, inputs[rows.ids[name]]), -1) for ids in pair]
        if pair[0].is_floating_point():  # Integers stay unscaled, so that any difference is a mismatch.
            pair = [columns / _magnitude(pair[0]) for columns in pair]
            plausible &= bool((pair[1].abs() <= OUT_OF_RANGE).all())
        for table, columns in zip(tables, pair, strict=True):
            table.append(columns.double().nan_to_num())

    reference, candidate = (torch.cat(table, dim=1) for table in tables)
    distances, nearest = torch.cdist(reference, candidate, p=torch.inf).min(1)
    unmatched = len(nearest) - len(nearest[distances <= limits.row_error].unique())
    error = distances.median().item() if plausible else torch.inf
    passed = error <= limits.error and unmatched <= limits.unmatched * len(nearest)
    return Finding(rows.name, error, passed, unmatched)


def _magnitude(values: Tensor) -> Tensor:
    return values.abs().amax(0).clamp(min=1e-3)  # The floor keeps noise around zero from counting.
