import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from bevperc.cli import options
from bevperc.cli.tables import print_figures, print_warnings, write_figures
from bevperc.errors import ConfigError
from bevperc.terminal import show

if TYPE_CHECKING:
    from bevperc.results.reading import Results

FAILED = 1
_AGAINST = "Against other results"


def evaluate(
    results: Annotated[
        Path, Argument(help="The --out of `bevperc run`, or a nuScenes submission.", show_default=False)
    ],
    source: options.SourceOptions,
    json_file: options.JsonFile = None,
    max_range: Annotated[
        float | None, Option(min=0, help="For your own labels: metres beyond which none count.")
    ] = None,
    min_score: Annotated[float, Option(min=0, help="Lower scores do not count in errors or in agreement.")] = 0.2,
    against: Annotated[Path | None, Option(help="Another run, or a submission.", rich_help_panel=_AGAINST)] = None,
    tolerance: Annotated[float, Option(min=0, help="Metres; the other limits follow.", rich_help_panel=_AGAINST)] = 0.1,
    pass_mark: Annotated[float, Option(min=0, max=1, help="The share to agree.", rich_help_panel=_AGAINST)] = 0.95,
) -> None:
    """Score results against a dataset's labels, or compare them with other results."""
    from bevperc.evaluation.against import compare
    from bevperc.evaluation.agreement import Tolerance
    from bevperc.evaluation.devkit import score_nuscenes
    from bevperc.evaluation.labelled import score_labelled
    from bevperc.results.reading import Results

    if bool(against) == source.given:
        raise ConfigError("Give either the labels, with --nuscenes, --recording or --bag, or else --against RESULTS.")
    if max_range is not None and (against or source.nuscenes):
        raise ConfigError("--max-range goes with --recording or --bag. nuScenes has limits of its own.")
    sides = [Results(path) for path in (results, against) if path]
    if against:
        figures = compare(sides[0], sides[1], Tolerance(tolerance, min_score, pass_mark))
    elif source.nuscenes:
        figures = score_nuscenes(sides[0], source.open())
    else:
        figures = score_labelled(sides[0], source.open(), math.inf if max_range is None else max_range, min_score)
    print_figures(figures)
    for side in sides:
        print_warnings(side.warnings(), f"Warnings in {side.path}")
        _say_how_it_was_computed(side)
    if json_file:
        write_figures(figures | {"warnings": sides[0].warnings()}, json_file)
    if against:
        _give_verdict(figures)


def _say_how_it_was_computed(results: "Results") -> None:
    if (run := results.run) is None:
        return
    if run.settings.get("random_weights"):
        show(f"{results.path} is of random, untrained weights.")
    if run.arithmetic and run.arithmetic != (precision := run.settings["precision"]):
        show(f"{results.path} was computed in {run.arithmetic}, so it does not test the bundle's {precision}.")


def _give_verdict(figures: dict[str, Any]) -> None:
    ours, theirs = figures["arithmetic"]
    if ours and theirs:
        both = f"Both sides were computed in {ours}, the same arithmetic."
        show(both if ours == theirs else f"This compares {ours} with {theirs}.")
    shares = f"the lowest agreement is {figures['worst']:.1%}, and the pass mark {figures['pass_mark']:.1%}"
    show(f"{'Passed' if figures['passed'] else 'Failed'}: {shares}.")
    if figures["failed"]:
        show(f"These scenes failed in a run, and were not compared: {', '.join(figures['failed'])}.")
    raise typer.Exit(0 if figures["passed"] else FAILED)
