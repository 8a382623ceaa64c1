"""Prints the resident bytes after a tenth of a long drive, and at its end. A worker thread runs the frames."""

import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bevperc import Engine
from bevperc.models.generated import generated_frames

bundle, count = sys.argv[1], int(sys.argv[2])
with Engine(bundle) as engine, ThreadPoolExecutor(1) as worker:
    for index, frame in enumerate(generated_frames(engine.manifest.config, count), start=1):
        worker.submit(engine.run, frame).result()
        if index in (count // 10, count):
            ctypes.CDLL(None).malloc_trim(0)  # What the allocator merely keeps for later comes and goes.
            print(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
