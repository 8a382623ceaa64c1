"""Figures, for a person and for a program."""

import json
from pathlib import Path
from typing import Any

from bevperc.files import replacing


def print_figures(figures: dict[str, Any]) -> None:
    """Each task's totals on a line, and each of its breakdowns as a table."""
    for task, values in figures.items():
        if isinstance(values, dict):
            totals = (f"{key} {_cell(value)}" for key, value in values.items() if not isinstance(value, dict))
            print(f"{task}: {', '.join(totals)}")
            for rows in (value for value in values.values() if value and isinstance(value, dict)):
                _print_table(rows)


def write_figures(figures: dict[str, Any], file: Path) -> None:
    with replacing(file) as scratch:
        scratch.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")


def _print_table(rows: dict[str, dict[str, Any]]) -> None:
    cells = [["", *next(iter(rows.values()))], *([name, *map(_cell, row.values())] for name, row in rows.items())]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *values in cells:
        print(" ", name.ljust(first), *(value.rjust(width + 1) for value, width in zip(values, widths, strict=True)))


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
