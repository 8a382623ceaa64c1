"""The source keeps to docs/architecture.md."""

import ast
import re

import pytest

from bevperc.models import FAMILIES
from tests.helpers import ROOT

PACKAGE = ROOT / "bevperc"
SOURCES = sorted(PACKAGE.rglob("*.py"))
# A row of the layout table: its level, its package or module, and what it says of it.
ROWS = re.findall(r"^\| (\d+) \| `([\w/.]+)` \|(.*)", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def top_of(source):
    return source.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_tops(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{source} has a relative import"
            module = getattr(node, "module", None)
            for name in (f"{module}.{alias.name}" if module else alias.name for alias in node.names):
                if name.startswith("bevperc.") and name != "bevperc.__version__":
                    yield name.split(".")[1]


def test_the_layout_lists_every_module():
    listed = set()
    for _, place, text in ROWS:
        modules = re.findall(r"`(\w+)`", text) if place.endswith("/") else [""]
        listed |= {place.removesuffix(".py") + module for module in modules}
    modules = {str(source.relative_to(PACKAGE).with_suffix("")) for source in SOURCES if source.stem[:2] != "__"}
    assert listed == modules


def test_imports_only_point_down():
    levels = {re.split("[/.]", place)[0]: int(level) for level, place, _ in ROWS}
    climbing = [
        (str(source.relative_to(PACKAGE)), imported)
        for source in SOURCES
        for imported in imported_tops(source)
        if (own := top_of(source)) in levels and imported != own and levels[imported] >= levels[own]
    ]
    assert not climbing


@pytest.mark.parametrize("family", list(FAMILIES))
def test_only_its_own_package_and_the_table_name_a_family(family):
    sources = [*SOURCES, *(ROOT / "plugins").rglob("*.py")]
    outside = [source for source in sources if PACKAGE / "models" / family not in source.parents]
    assert [source for source in outside if family in source.read_text().lower()] == [PACKAGE / "models/__init__.py"]
