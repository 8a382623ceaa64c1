"""A flat road that bends steadily. A place on it is so far `along` it, and so far `across` to the right."""

import numpy as np

PERIOD = 200.0  # Metres after which the road and all that is on it repeat.
SEGMENT = 4.0  # Metres of road that are drawn as straight.
TIGHTEST_RADIUS = 70.0
PAVEMENT_WIDTH = 3.0
LINE_WIDTH = 0.3
CROSSING_LENGTH = 3.5
STRIPE_WIDTH = 0.55

Strip = tuple[float, float, float, float]  # From and to along the road; from and to across it.


class Road:
    """`layers` holds the ground's strips by what they are."""

    def __init__(self, random: np.random.Generator) -> None:
        self.curvature = random.uniform(-1, 1) / TIGHTEST_RADIUS
        lane_width, oncoming, onward = random.uniform(3.6, 4.4), *random.integers(1, 3, 2)
        lines = np.arange(-oncoming, onward + 1) * lane_width
        self.lanes = lines[:-1] + lane_width / 2
        self.shoulders = random.uniform(0.4, 3.0, 2)
        self.kerbs = lines[[0, -1]] + self.shoulders * (-1, 1)

        left, right = self.kerbs
        starts = (np.arange(4) + random.uniform(0, 0.8, 4)) * PERIOD / 4
        crossings = [(start, start + CROSSING_LENGTH, left, right) for start in starts]
        stripes = np.arange(left + 0.3, right - STRIPE_WIDTH, 2 * STRIPE_WIDTH)
        paint = [strip for across in lines for strip in _line(random, across, edge=across in lines[[0, -1]])]
        layers = {
            "pavement": _ribbon(left - PAVEMENT_WIDTH, right + PAVEMENT_WIDTH),
            "asphalt": _ribbon(left, right),
            "lines": [strip for strip in paint if not any(strip[0] < to and at < strip[1] for at, to, *_ in crossings)],
            "crossings": crossings,
            "stripes": [(at, to, across, across + STRIPE_WIDTH) for at, to, *_ in crossings for across in stripes],
        }
        self.layers = {name: np.array(strips) for name, strips in layers.items()}

    def position(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        """`[..., 2]` in the world's axes, in which the road starts out along +y."""
        turn = self.curvature * along
        radius = 1 / self.curvature + across
        return np.stack([radius * np.cos(turn) - 1 / self.curvature, radius * np.sin(turn)], axis=-1)

    def outlines(self, layer: str, around: float) -> np.ndarray:
        """`[strips, 4, 2]` in the world's axes: a layer's strips within half a period of `around`."""
        strips = self.layers[layer]
        along = strips[:, [0, 0, 1, 1]] + PERIOD * laps_behind(strips[:, :1], around)
        return self.position(along, strips[:, [2, 3, 3, 2]])


def laps_behind(along: np.ndarray, around: float) -> np.ndarray:
    """How many periods on from `along` its nearest repeat to `around` is."""
    return np.round((around - along) / PERIOD)


def _ribbon(left: float, right: float) -> list[Strip]:
    return [(start, start + SEGMENT, left, right) for start in np.arange(0, PERIOD, SEGMENT).tolist()]


def _line(random: np.random.Generator, across: float, *, edge: bool) -> list[Strip]:
    """Solid or dashed. At the road's edge there may be none, so that a kerb does not give a line away."""
    left, right = across - LINE_WIDTH / 2, across + LINE_WIDTH / 2
    if edge and random.random() < 0.4:
        return []
    if random.random() < (0.8 if edge else 0.25):
        return _ribbon(left, right)
    spacing, length = PERIOD / random.integers(22, 32), random.uniform(3, 4.5)
    starts = np.arange(random.uniform(0, spacing), PERIOD, spacing)
    return [(start, start + length, left, right) for start in starts.tolist()]
