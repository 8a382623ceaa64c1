from typing import Annotated, Any

from typer import Option

from bevperc.cli import options
from bevperc.cli.tables import write_figures

FRAMES_HELD = 8  # Decoded beforehand and looped; they count towards host memory.


def bench(
    bundle: options.BundlePath,
    source: options.SourceOptions,
    where: options.BackendOptions,
    fps: Annotated[bool, Option("--fps", help="Show speed. With neither flag, both are shown.")] = False,
    mem: Annotated[bool, Option("--mem", help="Show peak memory.")] = False,
    frames: Annotated[int, Option(min=1, help="How many frames to time, after the warm-up.")] = 30,
    json_file: options.JsonFile = None,
) -> None:
    """Time a bundle, from a frame in host memory to its result in host memory."""
    from bevperc.timing import benchmark

    held = list(source.first_frames(options.open_bundle(bundle).manifest.config, FRAMES_HELD))
    figures = benchmark(bundle, held, frames, **vars(where))
    figures["source"] = source.kind or "generated"
    graph = ", one CUDA graph" if figures["cuda_graph"] else ""
    precision = " computed in ".join(dict.fromkeys([figures["precision"], figures["arithmetic"]]))
    lines = {
        "Hardware": figures["hardware"],
        "Backend": f"{figures['backend']} on {figures['device']}, {precision}{graph}",
        "Frames": f"{frames} ({figures['source']})",
    }
    if fps or not mem:
        lines |= _speed(figures)
    if mem or not fps:
        lines["Peak memory"] = f"host {figures['peak_host_mb']:.0f} MB, device {figures['peak_device_mb']:.0f} MB"
    print("\n".join(f"{label:<12} {text}" for label, text in lines.items()))
    if json_file:
        write_figures(figures, json_file)


def _speed(figures: dict[str, Any]) -> dict[str, str]:
    def listed(times: dict[str, float]) -> str:
        return ", ".join(f"{name} {milliseconds:.2f}" for name, milliseconds in times.items())

    return {
        "Start-up": f"load {figures['load_s']:.1f} s, first frame {figures['warm_up_ms'][0]:.0f} ms",
        "FPS": f"{figures['fps']:.2f}"
        + (f", or {fast:.2f} with run_all" if (fast := figures["pipelined_fps"]) else ""),
        "Latency, ms": listed(figures["latency_ms"]),
        "Stages, ms": listed(figures["stages_ms"]),
    }
