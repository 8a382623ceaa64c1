"""Figures, for a person and for a program."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table

from bevperc.files import replacing
from bevperc.terminal import printable, show

UNLIMITED_WIDTH = 10_000  # A narrow terminal may wrap a table, but no figure is ever cut.


def print_figures(figures: dict[str, Any]) -> None:
    """Each task's totals on a line, and each of its breakdowns as a table."""
    for task, values in figures.items():
        if isinstance(values, dict):
            totals = (f"{key} {_cell(value)}" for key, value in values.items() if not isinstance(value, dict))
            show(f"{task}: {', '.join(totals)}")
            for rows in (value for value in values.values() if value and isinstance(value, dict)):
                print_table(rows)


def print_warnings(counts: Mapping[str, Mapping[str, int]], title: str = "Warnings") -> None:
    if counts:
        kinds = sorted({kind for own in counts.values() for kind in own})
        show(f"{title}, by scene and kind:")
        print_table({scene: {kind: own.get(kind, 0) for kind in kinds} for scene, own in counts.items()})


def print_table(rows: Mapping[str, Mapping[str, Any]]) -> None:
    headings = [Column(printable(key), justify="right") for key in next(iter(rows.values()))]
    table = Table("", *headings, box=None, pad_edge=False)
    for name, row in rows.items():
        table.add_row(printable(name), *map(_cell, row.values()))
    Console(markup=False, emoji=False, highlight=False, width=UNLIMITED_WIDTH).print(Padding.indent(table, 2))


def write_figures(figures: dict[str, Any], file: Path) -> None:
    with replacing(file) as scratch:
        scratch.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(value)
