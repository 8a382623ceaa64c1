"""Compiles every kernel, in each form that the published models launch, for each GPU named. Prints JSON.

It needs a process of its own: Triton cannot compile where its interpreter is on.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import get_args

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.tracing import Launch, trace, trace_pixels
from bevperc.models.loading import load_config
from bevperc.tensors import Precision

MODELS = ("sparse4d-v3-r50", "bevfusion-det")
POINTERS = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.int64: "*i64",
    torch.int32: "*i32",
    torch.int16: "*i16",
    torch.uint8: "*u8",
    torch.bool: "*u1",
}
CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def resources(launch: Launch, capability: int) -> dict[str, object]:
    names = launch.kernel.arg_names
    given = dict(zip(names, launch.arguments, strict=False)) | launch.keywords
    options = {name: value for name, value in given.items() if name not in names}
    pointers = {name: POINTERS[value] for name, value in given.items() if isinstance(value, torch.dtype)}
    constants = {name: given[name] for name in names if name not in pointers}
    signature = {name: pointers.get(name, "constexpr") for name in names}
    aligned = {(names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    source = triton.compiler.ASTSource(launch.kernel, signature, constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([CUOBJDUMP, "--dump-resource-usage", cubin.name], text=True)
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    return {
        "kernel": launch.kernel.__name__,
        "fp16": "*fp16" in pointers.values(),
        "sm": capability,
        "registers": registers,
        "spilled": stack,
        "shared": compiled.metadata.shared,
        "float_atomics": bool(re.search(r"\b(atom|red)\.\S*\.b?f\d", compiled.asm["ptx"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capabilities", nargs="+", type=int, help="such as 87 for an Orin")
    parser.add_argument("--config", nargs="+", default=MODELS)
    parser.add_argument("--precision", nargs="+", default=["fp32", "fp16"], choices=get_args(Precision))
    options = parser.parse_args()
    traces = [trace(load_config(name), precision) for name in options.config for precision in options.precision]
    traces.append({"pixels": trace_pixels()})
    launches = {repr(launch): launch for steps in traces for step in steps.values() for launch in step.kernels}
    print(json.dumps([resources(launch, sm) for launch in launches.values() for sm in options.capabilities]))


if __name__ == "__main__":
    main()
