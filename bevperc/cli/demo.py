from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bevperc.cli import options
from bevperc.errors import DatasetError

PRESETS = ("bevfusion-demo", "sparse4d-demo")
LAST_UNSEEN_SEED = 999_999  # Training takes those above it.
TIMED_FRAMES = 20


def demo(
    out: Annotated[Path, Option(help="Where the drive, the bundles and their results go.")] = Path("demo"),
    frames: Annotated[int, Option(min=1, max=1000, help="How many frames to drive.")] = 40,
    seed: Annotated[int, Option(min=0, max=LAST_UNSEEN_SEED, help="Picks the road and the traffic.")] = 0,
    backend: options.BackendName = "auto",
    device: options.Device = "auto",
) -> None:
    """Export two small trained models, and run, score, time and draw them on a synthetic drive."""
    from bevperc.backends import select_backend
    from bevperc.bundle import Bundle
    from bevperc.datasets.source import Source
    from bevperc.demo import drive
    from bevperc.demo.recording import write_recording
    from bevperc.evaluation.labelled import score_recordings
    from bevperc.evaluation.reading import Results
    from bevperc.export import export
    from bevperc.jobs.batch import run_job
    from bevperc.jobs.worker import Job
    from bevperc.runtime.benchmark import benchmark

    chosen = select_backend(backend, device)
    generated = list(drive(seed, frames))
    write_recording(log := out / "drive", generated)
    source, lines = Source(recording=log), [f"On a synthetic drive of {frames} frames that the models never saw:"]
    for preset in PRESETS:
        bundle, results = Bundle(export(preset, out / preset)), out / "results" / preset
        job = Job(bundle.folder, bundle.manifest.seal, chosen.name, str(chosen.device), render=True)
        if failed := run_job(job, bundle.manifest.config, source, results).failed:
            raise DatasetError(failed[log.name])
        speed = benchmark(bundle.folder, chosen, [frame for frame, _ in generated], TIMED_FRAMES)
        lines += [
            f"{preset}: {_accuracy(score_recordings(Results(results), source))}; "
            f"{speed['fps']:.0f} FPS with {chosen.name} on {chosen.device}",
            f"  {results / 'scenes' / log.name / 'pictures/animation.webp'}",
        ]
    print("\n".join(lines))


def _accuracy(figures: dict[str, Any]) -> str:
    scores = {"AP at 2 m": figures["detection"]["mAP 2 m"]}
    scores |= {f"{name} IoU": row["IoU"] for name, row in figures.get("map", {}).get("classes", {}).items()}
    return ", ".join(f"{name} {score:.2f}" for name, score in scores.items() if score is not None)
