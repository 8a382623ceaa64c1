from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bevperc.cli import options
from bevperc.cli.tables import print_figures, write_figures
from bevperc.errors import ConfigError

FAILED = 1
_AGAINST = "Against other results"


def evaluate(
    results: Annotated[
        Path, Argument(help="The --out of `bevperc run`, or a nuScenes submission.", show_default=False)
    ],
    json_file: options.JsonFile = None,
    against: Annotated[Path | None, Option(help="Another run, or a submission.", rich_help_panel=_AGAINST)] = None,
    tolerance: Annotated[float, Option(min=0, help="Metres; the other limits follow.", rich_help_panel=_AGAINST)] = 0.1,
    min_score: Annotated[float, Option(min=0, help="Lower scores do not count.", rich_help_panel=_AGAINST)] = 0.2,
    pass_mark: Annotated[float, Option(min=0, max=1, help="The share to agree.", rich_help_panel=_AGAINST)] = 0.95,
    nuscenes: options.Root = None,
    recording: options.Recording = None,
    version: options.Version = None,
    split: options.Split = None,
    scene: options.Scene = None,
    limit: options.Limit = None,
    stride: options.Stride = 1,
) -> None:
    """Score results against a dataset's labels, or compare them with other results."""
    from bevperc.datasets.source import Source
    from bevperc.evaluation.against import compare
    from bevperc.evaluation.agreement import Tolerance
    from bevperc.evaluation.devkit import score_nuscenes
    from bevperc.evaluation.labelled import score_recordings
    from bevperc.evaluation.reading import Results

    if bool(against) == any((nuscenes, recording, version, split, scene, limit, stride > 1)):
        raise ConfigError("Give either the labels, with --nuscenes ROOT or --recording DIR, or else --against RESULTS.")
    ours = Results(results)
    if against:
        figures = compare(ours, Results(against), Tolerance(tolerance, min_score, pass_mark))
    else:
        source = Source(
            nuscenes=nuscenes,
            recording=recording,
            version=version,
            split=split,
            scene=scene,
            limit=limit,
            stride=stride,
        )
        figures = (score_nuscenes if nuscenes else score_recordings)(ours, source)
    print_figures(figures)
    if json_file:
        write_figures(figures, json_file)
    if against:
        verdict = "Passed" if figures["passed"] else "Failed"
        print(f"{verdict}: the lowest agreement is {figures['worst']:.1%}, and the pass mark {pass_mark:.1%}.")
        raise typer.Exit(0 if figures["passed"] else FAILED)
