import os
import shutil

import pytest
import torch
from hypothesis import settings

from bevperc.cli import main
from bevperc.export import export
from bevperc.models.generated import generated_frames
from tests.helpers import HAS_GPU, TINY_ALTERNATIVE, TINY_V2, fusion_config, sparse4d_config
from tests.sources.dataroot import write_dataroot

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when a kernel's module is imported.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "device" in item.fixturenames:
            item.add_marker("device")


@pytest.fixture(scope="session")
def device():
    """Where the kernels run: on the GPU, or else in Triton's interpreter."""
    return torch.device("cuda" if HAS_GPU else "cpu")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BEVPERC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def v3_bundle(tmp_path_factory):
    return export(sparse4d_config(), tmp_path_factory.mktemp("v3") / "bundle", random_weights=True)


@pytest.fixture(scope="session")
def v2_bundle(tmp_path_factory):
    """Odd sizes throughout, and small enough for Triton's interpreter."""
    config = sparse4d_config(TINY_V2)
    return export(config, tmp_path_factory.mktemp("v2") / "bundle", random_weights=True)


@pytest.fixture(scope="session")
def fusion_bundle(tmp_path_factory):
    return export(fusion_config(), tmp_path_factory.mktemp("fusion") / "bundle", random_weights=True)


@pytest.fixture(scope="session")
def alternative_bundle(tmp_path_factory):
    return export(fusion_config(TINY_ALTERNATIVE), tmp_path_factory.mktemp("other") / "bundle", random_weights=True)


def one_of(*fixtures):
    return pytest.fixture(scope="session", params=fixtures)(lambda request: request.getfixturevalue(request.param))


sparse4d_bundle = one_of("v2_bundle", "v3_bundle")
bevfusion_bundle = one_of("fusion_bundle", "alternative_bundle")
bundle = one_of("v2_bundle", "v3_bundle", "fusion_bundle", "alternative_bundle")


@pytest.fixture
def bundle_copy(v2_bundle, tmp_path):
    return shutil.copytree(v2_bundle, tmp_path / "bundle")


@pytest.fixture
def frames():
    """Frames for `v3_bundle`."""
    return list(generated_frames(sparse4d_config(), 4))


@pytest.fixture
def dataroot(frames, tmp_path):
    """`frames` as two validation scenes, the second straight after the first, and a training scene."""
    pytest.importorskip("nuscenes")
    scenes = {"scene-0103": frames[:2], "scene-0916": frames[2:], "scene-0061": frames[:1]}
    return write_dataroot(tmp_path / "données [b]", scenes)


@pytest.fixture
def bevperc(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its exit status, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert stopped.value.code == status, printed
        return printed

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """What `bevperc demo` leaves."""
    out = tmp_path_factory.mktemp("demo") / "ma démo"
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--out", str(out), "--frames", "8", "--device", "cpu"])
    return out
