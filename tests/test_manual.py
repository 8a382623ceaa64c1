"""The manual's examples. Those that use the demo run; the rest need data or a GPU, and are parsed."""

import ast
import re
import shlex
from typing import get_args

import pytest
import typer
import yaml

from bevperc.bundle import Bundle
from bevperc.cli import app
from bevperc.config.model import Check
from bevperc.demo import drive
from bevperc.demo.bag import TO_VEHICLE
from bevperc.frame import WarningKind
from bevperc.models.loading import load_config
from bevperc.ros.rig import read_ros_rig
from bevperc.sensors.geometry import inverse
from bevperc.sources.recording import Line
from bevperc.sources.records import Box
from bevperc.sources.rig import Rig
from tests.helpers import ROOT
from tests.sensors.encoding import encoded

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@each_page
def test_commands_and_python(page, bevperc, demo, tmp_path):
    (tmp_path / "demo").symlink_to(demo)
    for line in re.findall(r"\bbevperc (.*)", "".join(blocks(page, "sh"))):
        name, *arguments = shlex.split(line, comments=True)
        typer.main.get_command(app).commands[name].make_context(name, list(arguments))
        if any(argument.startswith("demo/") for argument in arguments):
            assert bevperc(name, *arguments)
    for code in blocks(page, "python"):
        assert ast.parse(code).body
        if '"demo/' in code:
            exec(code, {})


def test_configs_and_recordings(tmp_path):
    for text in blocks(ROOT / "docs/own-model.md", "yaml"):
        (tmp_path / "mine.yaml").write_text(text)
        assert load_config(tmp_path / "mine.yaml").model == "bevfusion"
    (rig,), (line, box) = (blocks(ROOT / "docs/recordings.md", language) for language in ("yaml", "json"))
    assert Rig.model_validate(yaml.safe_load(rig)).cameras.keys() == Line.model_validate_json(line).images.keys()
    assert Box.model_validate_json(box).name == "car"


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_ros_rig_and_the_live_loop(tmp_path, demo):
    (tmp_path / "rig.yaml").write_text(*blocks(ROOT / "docs/ros.md", "yaml"))
    assert len(read_ros_rig(tmp_path / "rig.yaml").lidars) == 2
    (loop,) = (code for code in blocks(ROOT / "docs/python.md", "python") if "assembler" in code)
    assert len(loop.splitlines()) <= 15
    frames = [frame for frame, _ in drive(0, 3)]

    def my_sensors():
        for frame in frames:
            yield "pose", frame.timestamp, frame.pose @ inverse(TO_VEHICLE)
            yield from ((name, frame.timestamp, encoded(each.image, "nv12")) for name, each in frame.cameras.items())
            yield from (("top", frame.timestamp, frame.points[::2]), ("side", frame.timestamp, frame.points[1::2]))

    cameras, printed = frames[0].cameras, []
    names = {
        "my_sensors": my_sensors,
        "intrinsics": {name: each.intrinsics for name, each in cameras.items()},
        "mounts": {"top": TO_VEHICLE, "side": TO_VEHICLE}
        | {name: TO_VEHICLE @ each.extrinsics for name, each in cameras.items()},
        "lenses": dict.fromkeys(cameras),
        "print": printed.append,
    }
    exec(loop.replace("engines/mine", str(demo / "bevfusion-demo")), names)
    assert [corners.shape[1:] for corners in printed] == [(8, 3)] * 3


def test_every_tensor_of_every_stage_is_defined(bundle):
    text = (ROOT / "docs/stages.md").read_text(encoding="utf-8")
    names = {name for stage in Bundle(bundle).manifest.stages for name in (*stage.inputs, *stage.outputs)}
    assert [name for name in names if f"`{re.sub(r'_[0-9]$', '_', name)}" not in text] == []


def test_every_kind_of_warning_is_listed():
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [kind for kind in (*get_args(WarningKind), *get_args(Check)) if f"`{kind}`" not in text] == []
