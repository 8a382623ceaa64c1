import json
import re

import pytest

from tests.helpers import ROOT, run_program

SHARED_BYTES = 99 * 1024  # What one block may have on sm_86, 89 and 120. The other targets allow more.


def compile_kernels(*arguments):
    rows = json.loads(run_program("kernels", *arguments, package="benchmarks", without=["TRITON_INTERPRET"]))
    sources = "".join(file.read_text() for file in (ROOT / "plugins").rglob("*.py"))
    assert {row["kernel"] for row in rows} == set(re.findall(r"def (\w+_kernel)\(", sources))
    assert [row for row in rows if row["spilled"] or row["float_atomics"] or row["shared"] > SHARED_BYTES] == []
    return {row["sm"] for row in rows}


@pytest.mark.long
def test_kernels_compile_for_every_gpu_in_both_precisions():
    targets = {80, 86, 87, 89, 90, 120}
    assert compile_kernels(*targets) == targets
