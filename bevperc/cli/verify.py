import typer

from bevperc.cli import options
from bevperc.terminal import show

DIVERGED = 1


def verify(bundle: options.BundlePath, source: options.SourceOptions, where: options.BackendOptions) -> None:
    """Compare each stage of a backend with PyTorch, on three frames unless --limit says otherwise."""
    from bevperc.models import create_model
    from bevperc.runtime.executor import load_steps
    from bevperc.verification import stages
    from bevperc.verification.headroom import FP16_LIMIT

    opened = options.open_bundle(bundle)
    config = opened.manifest.config
    frames, chosen = source.first_frames(config, stages.FRAMES), where.select()
    precision = chosen.arithmetic(opened.manifest.precision)
    show(f"Comparing {chosen.name} on {chosen.device}, in {precision}, with fp32 PyTorch")
    steps = load_steps(create_model(config), opened, chosen)
    report = stages.verify(opened, chosen, steps, frames)
    for stage, by_frame in report.findings.items():
        for findings in zip(*by_frame, strict=True):
            worst = max(findings, key=lambda finding: (not finding.passed, finding.error))
            show(f"{'ok  ' if worst else 'FAIL'} {stage:<14} {worst}")
    largest, place = report.largest.value, report.largest.place
    show(f"The largest activation is {largest:.4g}, {largest / FP16_LIMIT:.2%} of fp16's limit, in {place}.")
    if divergence := report.divergence():
        show(f"The stage {divergence}.")
        raise typer.Exit(DIVERGED)
    show(f"Every stage agrees over {len(by_frame)} frames.")
