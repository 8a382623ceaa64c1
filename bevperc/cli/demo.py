import time
from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli import options

PRESET = "sparse4d-demo"


def demo(
    out: Annotated[Path, Option(help="Where the demo's bundle goes.")] = Path("engines") / PRESET,
    frames: Annotated[int, Option(min=1, help="How many frames to run.")] = 8,
    backend: options.BackendName = "auto",
    device: options.Device = "auto",
) -> None:
    """Export a small, untrained Sparse4D and run it on generated frames."""
    from bevperc.backends import select_backend
    from bevperc.export import export
    from bevperc.generated import generated_frames
    from bevperc.runtime.engine import Engine

    chosen = select_backend(backend, device)
    config = options.open_bundle(export(PRESET, out, random_weights=True)).manifest.config
    seen: set[int] = set()
    with Engine(out, chosen) as engine:
        for index, frame in enumerate(generated_frames(config, frames)):
            start = time.perf_counter()
            boxes = engine.run(frame).boxes
            milliseconds = 1e3 * (time.perf_counter() - start)
            assert boxes is not None and boxes.track_ids is not None
            ids = set(boxes.track_ids.tolist())
            print(f"Frame {index}: {len(boxes)} boxes, {len(ids & seen)} of them tracked, {milliseconds:.1f} ms")
            seen |= ids
    print(f"The weights are untrained: this shows the pipeline, not detection. Next: bevperc bench {out}")
