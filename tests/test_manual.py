"""The manual's examples. Those that use the demo run; the rest need data or a GPU, and are parsed."""

import ast
import re
import shlex

import pytest
import typer
import yaml

from bevperc.cli import app
from bevperc.models.loading import load_config
from bevperc.sources.recording import Line
from bevperc.sources.records import Box
from bevperc.sources.rig import Rig
from tests.helpers import ROOT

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
