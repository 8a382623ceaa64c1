import json

from tests.helpers import run_program

TARGETS = [80, 86, 87, 89, 90, 120]


def test_kernels_compile_for_every_gpu_without_spills_or_atomics():
    rows = json.loads(run_program("kernels", *TARGETS, folder="benchmarks", without=["TRITON_INTERPRET"]))
    kernels = [
        "resize",
        "lookup",
        *(f"{name} fp{bits}" for name in ("aggregation", "pool", "convolution") for bits in (16, 32)),
    ]
    assert {(row["kernel"], row["sm"]) for row in rows} == {(name, sm) for name in kernels for sm in TARGETS}
    assert [row for row in rows if row["spilled"] or row["atomics"] or row["shared"] > 48 * 1024] == []
