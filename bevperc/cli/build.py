from bevperc.cli.options import BackendName, BundlePath, Device, Plugins, open_bundle


def build(bundle: BundlePath, backend: BackendName = "auto", device: Device = "auto", plugins: Plugins = True) -> None:
    """Build a bundle's TensorRT engines now, instead of on first load."""
    from bevperc.backends import select_backend
    from bevperc.runtime.engine import Engine

    opened = open_bundle(bundle)
    chosen = select_backend(backend, device, plugins=plugins, only_to_build=True)
    with chosen.active():
        engines = chosen.build(opened)
    if not engines:
        print(f"{chosen.name} needs no engines; the bundle is ready to run.")
        return
    print(f"{len(engines)} {chosen.name} engines are in {engines[0].parent}")
    if chosen.device.type == "cuda":
        Engine(bundle, chosen).close()
        print("They agree with PyTorch.")
    else:
        print("They have not been run, for lack of a GPU. The first load checks them against PyTorch.")
