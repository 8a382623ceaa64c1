import typer

from bevperc.cli import options

DIVERGED = 1


def verify(
    bundle: options.BundlePath,
    nuscenes: options.Root = None,
    recording: options.Recording = None,
    version: options.Version = None,
    split: options.Split = None,
    scene: options.Scene = None,
    limit: options.Limit = None,
    backend: options.BackendName = "auto",
    device: options.Device = "auto",
    plugins: options.Plugins = True,
) -> None:
    """Compare each stage of a backend with PyTorch, on three frames unless --limit says otherwise."""
    from bevperc.backends import select_backend
    from bevperc.models import create_model
    from bevperc.runtime import verification
    from bevperc.runtime.executor import load_steps
    from bevperc.runtime.headroom import FP16_LIMIT

    opened = options.open_bundle(bundle)
    config = opened.manifest.config
    frames = options.first_frames(
        config,
        verification.FRAMES,
        limit,
        nuscenes=nuscenes,
        recording=recording,
        version=version,
        split=split,
        scene=scene,
    )
    chosen = select_backend(backend, device, plugins=plugins)
    precision = chosen.arithmetic(opened.manifest.precision)
    print(f"Comparing {chosen.name} on {chosen.device}, in {precision}, with fp32 PyTorch")
    steps = load_steps(create_model(config), opened, chosen)
    report = verification.verify(opened, chosen, steps, frames)
    for stage, by_frame in report.findings.items():
        for findings in zip(*by_frame, strict=True):
            worst = max(findings, key=lambda finding: (not finding.passed, finding.error))
            print(f"{'ok  ' if worst else 'FAIL'} {stage:<14} {worst}")
    largest, place = report.largest.value, report.largest.place
    print(f"The largest activation is {largest:.4g}, {largest / FP16_LIMIT:.2%} of fp16's limit, in {place}.")
    if divergence := report.divergence():
        print(f"The stage {divergence}.")
        raise typer.Exit(DIVERGED)
    print(f"Every stage agrees over {len(by_frame)} frames.")
