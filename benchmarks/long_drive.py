"""Prints a bundle's frame time and resident memory around frame 10 and frame 1,000 of a generated drive."""

import argparse
import mmap
import statistics
import time
from pathlib import Path

from bevperc import Engine
from bevperc.models.generated import generated_frames

MARKS, EITHER_SIDE = (10, 1000), 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    times = []
    with Engine(parser.parse_args().bundle) as engine:
        for frame in generated_frames(engine.manifest.config, MARKS[-1] + EITHER_SIDE):
            start = time.perf_counter()
            engine.run(frame)
            times.append(1e3 * (time.perf_counter() - start))
            if (mark := len(times) - EITHER_SIDE) in MARKS:
                resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
                print(f"Frame {mark}: {statistics.median(times[-2 * EITHER_SIDE - 1 :]):.1f} ms, {resident:.0f} MB")


if __name__ == "__main__":
    main()
