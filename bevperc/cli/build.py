from bevperc.cli.options import BackendOptions, BundlePath, open_bundle
from bevperc.terminal import show


def build(bundle: BundlePath, where: BackendOptions) -> None:
    """Build a bundle's TensorRT engines now, instead of on first load."""
    from bevperc.engine import Engine

    opened = open_bundle(bundle)
    chosen = where.select(only_to_build=True)
    with chosen.active():
        engines = chosen.build(opened)
    if not engines:
        show(f"{chosen.name} needs no engines; the bundle is ready to run.")
        return
    show(f"{len(engines)} {chosen.name} engines are in {engines[0].parent}")
    if chosen.device.type == "cuda":
        Engine(bundle, chosen).close()
        show("They agree with PyTorch.")
    else:
        show("They have not been run, for lack of a GPU. The first load checks them against PyTorch.")
