"""Compiles every kernel, as the published model launches it, for each GPU named. Prints JSON.

It needs a process of its own: Triton cannot compile where its interpreter is on.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from bevperc_plugins import Resize, deformable_aggregate, find_rows, pool_to_bev, sparse_convolve, use
from bevperc_plugins.bev_pool import kernel as pooling
from bevperc_plugins.deformable_aggregation import kernel as aggregation
from bevperc_plugins.resize import kernel as resize
from bevperc_plugins.site_lookup import kernel as lookup
from bevperc_plugins.sparse_conv import kernel as convolution

POINTERS = {torch.float32: "*fp32", torch.float16: "*fp16", torch.int32: "*i32", torch.uint8: "*u8"}
CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def aggregate(dtype: torch.dtype) -> None:
    logits = empty(900, 4, 13, 8, dtype=dtype), empty(6, 4, 13, 8, dtype=dtype)
    features = empty(6, 14960, 256, dtype=dtype)
    deformable_aggregate(features, empty(900, 13, 3), empty(6, 3, 4), *logits, height=64, width=176)


def shrink() -> None:
    module = Resize((900, 1600), (396, 704), (140, 0), (256, 704))
    module(empty(6, module.rows.stop - module.rows.start, 1600, 3, dtype=torch.uint8))


def pool(dtype: torch.dtype) -> None:
    tables = empty(16896 * 118, dtype=torch.int32), empty(360 * 360, dtype=torch.int32)
    pool_to_bev(empty(16896, 80, dtype=dtype), empty(16896, 118, dtype=dtype), *tables)


def convolve(dtype: torch.dtype) -> None:
    """One layer for each tile that the encoder uses."""
    for inputs, outputs in [(5, 16), (32, 32), (64, 64), (128, 128)]:
        tables = empty(160001, 27, dtype=torch.int32), empty(1, dtype=torch.int32)
        weights = empty(27, inputs, outputs, dtype=dtype), empty(outputs, dtype=dtype)
        sparse_convolve(empty(160001, inputs, dtype=dtype), *tables, *weights, empty(160001, outputs, dtype=dtype))


def look_up() -> None:
    keys = empty(320000, dtype=torch.int32)
    find_rows(keys, keys, keys[:9], 3)


WORK: dict[str, Any] = {"resize": (resize, "resample_kernel", shrink), "lookup": (lookup, "lookup_kernel", look_up)}
for bits, dtype in ((32, torch.float32), (16, torch.float16)):
    WORK[f"aggregation fp{bits}"] = aggregation, "aggregation_kernel", partial(aggregate, dtype)
    WORK[f"pool fp{bits}"] = pooling, "pool_kernel", partial(pool, dtype)
    WORK[f"convolution fp{bits}"] = convolution, "convolve_kernel", partial(convolve, dtype)


def resources(kernel: Any, tensors: Any, keywords: dict[str, int], capability: int) -> dict[str, object]:
    constants = {name: value for name, value in keywords.items() if name in kernel.arg_names}
    options = {name: value for name, value in keywords.items() if name not in constants}
    signature = {name: POINTERS[tensor.dtype] for name, tensor in zip(kernel.arg_names, tensors, strict=False)}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(tensors))}
    source = triton.compiler.ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([CUOBJDUMP, "--dump-resource-usage", cubin.name], text=True)
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    atomics = bool(re.search(r"\b(atom|red)\.", compiled.asm["ptx"]))
    return {"registers": registers, "spilled": stack, "shared": compiled.metadata.shared, "atomics": atomics}


rows = []
for label, (module, name, work) in WORK.items():
    kernel = getattr(module, name)
    with mock.patch.object(module, name, mock.MagicMock()) as recorder, use("kernel"):
        work()
    for tensors, keywords in recorder.__getitem__.return_value.call_args_list:
        rows += [
            {"kernel": label, "sm": sm} | resources(kernel, tensors, keywords, sm) for sm in map(int, sys.argv[1:])
        ]
print(json.dumps(rows))
