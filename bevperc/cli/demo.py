from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bevperc.cli import options
from bevperc.errors import DatasetError
from bevperc.terminal import show

LAST_UNSEEN_SEED = 999_999  # Training takes those above it.
TIMED_FRAMES = 20


def demo(
    where: options.BackendOptions,
    out: Annotated[Path, Option(help="Where the drive, the bundles and their results go.")] = Path("demo"),
    frames: Annotated[int, Option(min=1, max=1000, help="How many frames to drive.")] = 40,
    seed: Annotated[int, Option(min=0, max=LAST_UNSEEN_SEED, help="Picks the road and the traffic.")] = 0,
) -> None:
    """Export two small trained models, and run, score, time and draw them on a synthetic drive."""
    from bevperc.bundle import Bundle
    from bevperc.config import demo_presets
    from bevperc.demo import drive
    from bevperc.demo.bag import check_replaceable, write_bag
    from bevperc.demo.recording import write_recording
    from bevperc.evaluation.labelled import score_labelled
    from bevperc.export import export
    from bevperc.jobs.batch import run_job
    from bevperc.jobs.worker import Job
    from bevperc.results.folder import RunFolder
    from bevperc.results.reading import Results
    from bevperc.timing import benchmark

    chosen = where.select()
    check_replaceable(bag := out / "drive.mcap")
    generated = list(drive(seed, frames))
    write_recording(log := out / "drive", generated)
    write_bag(bag, generated)
    source, lines = (
        options.SourceOptions(recording=log).open(),
        [f"On a synthetic drive of {frames} frames that the models never saw:"],
    )
    for preset in demo_presets():
        bundle, results = Bundle(export(preset, out / preset)), out / "results" / preset
        job = Job(bundle.folder, bundle.checksum, **vars(where), render=True)
        if failed := run_job(job, bundle.manifest, source, RunFolder(results)).run.failed:
            raise DatasetError(failed[log.name])
        speed = benchmark(bundle.folder, [frame for frame, _ in generated], TIMED_FRAMES, **vars(where))
        lines += [
            f"{preset}: {_accuracy(score_labelled(Results(results), source))}; "
            f"{speed['fps']:.0f} FPS with {speed['backend']} on {chosen.device}",
            f"  {results / 'scenes' / log.name / 'pictures/animation.webp'}",
        ]
    show("\n".join([*lines, f"The drive is also in {bag}, as a ROS 2 bag."]))


def _accuracy(figures: dict[str, Any]) -> str:
    scores = {"AP at 2 m": figures["detection"]["mAP 2 m"]}
    scores |= {f"{name} IoU": row["IoU"] for name, row in figures.get("map", {}).get("classes", {}).items()}
    return ", ".join(f"{name} {score:.2f}" for name, score in scores.items() if score is not None)
