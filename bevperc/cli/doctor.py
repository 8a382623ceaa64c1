import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from bevperc.cli import options
from bevperc.cli.tables import write_figures
from bevperc.terminal import show

FOUND_A_FAULT = 1


def doctor(
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto", json_file: options.JsonFile = None
) -> None:
    """Check this machine's drivers and libraries, and try each backend. Put the output in a bug report."""
    from bevperc.config import demo_presets
    from bevperc.doctor.backends import installed, try_backend
    from bevperc.doctor.machine import Machine
    from bevperc.export import export

    problems = list((machine := Machine.here()).problems())
    facts = {name: value for name, value in asdict(machine).items() if name != "unusable"}
    show("\n".join(f"{name.replace('_', ' '):<17} {_in_words(value)}" for name, value in facts.items()))
    show("\n".join(f"Problem: {problem}" for problem in problems) or "The versions show no problem.")
    if not machine.gpus:
        show("There is no usable NVIDIA GPU, so only the CPU is tried.")
    options.BackendOptions("torch", device).select()  # A wrong --device is refused before the exports.

    trials: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch:
        logging.getLogger("bevperc").setLevel(logging.WARNING)
        show("Exporting the small models, in fp16")
        bundles = [export(preset, Path(scratch, preset), precision="fp16") for preset in demo_presets()]
        for choice in installed():
            verdicts = try_backend(choice, device, bundles, Path(scratch, "cache"))
            for bundle, verdict in zip(bundles, verdicts, strict=True):
                show(f"{'ok  ' if verdict.passed else 'FAIL'} {choice}, {bundle.name}: {verdict.text}")
                trials.append({"backend": str(choice), "model": bundle.name, **verdict._asdict()})
    if json_file:
        write_figures(facts | {"problems": problems, "trials": trials}, json_file)
    if problems or not all(trial["passed"] for trial in trials):
        raise typer.Exit(FOUND_A_FAULT)


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {version}" for name, version in value.items())
    return ("; ".join(value) if isinstance(value, list) else str(value) if value is not None else "") or "none"
