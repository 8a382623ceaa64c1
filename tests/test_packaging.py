from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT

JETPACK_6_2 = {"torch": "2.8.0", "triton": "3.4.0", "onnxruntime-gpu": "1.23.0", "numpy": "1.26.4"}


def requirements(platform, machine, release, extra=""):
    environment = {"sys_platform": platform, "platform_machine": machine, "platform_release": release}
    environment |= {"python_version": "3.10", "extra": extra}
    listed = map(Requirement, metadata.requires("bevperc"))
    return [needed for needed in listed if not needed.marker or needed.marker.evaluate(environment)]


def test_a_jetsons_own_builds_are_left_alone():
    needed = requirements("linux", "aarch64", "5.15.148-tegra", extra="tensorrt")
    assert all(JETPACK_6_2[each.name] in each.specifier for each in needed if each.name in JETPACK_6_2)
    assert not {"tensorrt", "onnxruntime"} & {each.name for each in needed}


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (("linux", "x86_64", "6.8.0-generic"), "onnxruntime-gpu"),
        (("linux", "aarch64", "6.8.0-aws"), "onnxruntime"),
        (("darwin", "arm64", "24.0.0"), "onnxruntime"),
    ],
)
def test_exactly_one_onnxruntime(machine, expected):
    assert [each.name for each in requirements(*machine) if "onnxruntime" in each.name] == [expected]


def test_every_package_ships():
    listed = (ROOT / "pyproject.toml").read_text()
    for base, top in ((ROOT, "bevperc"), (ROOT / "plugins", "bevperc_plugins")):
        for init in (base / top).rglob("__init__.py"):
            assert '"{}"'.format(".".join(init.parent.relative_to(base).parts)) in listed


def test_the_plugins_import_nothing_from_bevperc():
    for source in (ROOT / "plugins").rglob("*.py"):
        assert not any(f"{word} bevperc{end}" in source.read_text() for word in ("from", "import") for end in ". \n")


def test_python_3_10_gets_a_torch_for_the_cuda_of_its_onnxruntime():
    torch = [each.specifier for each in requirements("linux", "x86_64", "6.8.0-generic") if each.name == "torch"]
    assert [all(version in each for each in torch) for version in ("2.10.0", "2.11.0")] == [True, False]
