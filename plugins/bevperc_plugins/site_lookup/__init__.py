"""Finding sparse sites by key, from which the reference and the CPU path build their neighbour tables.

    keys     [sites]    int32, ascending. Key `i` is row `i + 1` of the features
    starts   [rows]     int32. A negative one finds nothing
    offsets  [columns]  int32
    returns  [1 + rows, columns * height]  the row with the key `start + offset + step`, for `height` steps, or 0

The first row is zero. A column's keys are consecutive, so one search finds them all.
"""

from torch import Tensor

from bevperc_plugins.dispatch import implementation_for
from bevperc_plugins.site_lookup import cpu, reference


def find_rows(keys: Tensor, starts: Tensor, offsets: Tensor, height: int) -> Tensor:
    search = cpu.search if implementation_for(keys.device) == "cpu" else reference.SEARCH
    return reference.find_rows(keys, starts, offsets, height, search)
