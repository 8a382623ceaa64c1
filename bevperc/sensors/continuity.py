"""Whether one moment of a drive can follow another, so that earlier frames and scans still count."""

import math
from typing import NamedTuple

import numpy as np

from bevperc.sensors.geometry import inverse

LONGEST_GAP = 2.0  # Seconds.
# Far beyond any road vehicle, with room for a localiser's corrections.
TOP_SPEED, POSITION_SLACK = 100.0, 10.0  # Metres a second, and metres.
TOP_TURN_RATE, HEADING_SLACK = 4.0, 0.8  # Radians a second, and radians.
POSITION_NOISE = 0.05  # Metres.


class Moment(NamedTuple):
    timestamp: float
    pose: np.ndarray

    def seconds_since(self, earlier: "Moment") -> float:
        """To the microsecond, so that rounding cannot take a gap of exactly the limit past it."""
        return round(self.timestamp - earlier.timestamp, 6)

    def axes_from(self, earlier: "Moment") -> np.ndarray:
        """4x4, from the earlier moment's reference axes to this one's."""
        return inverse(self.pose) @ earlier.pose

    def metres_from(self, earlier: "Moment") -> float:
        return math.dist(self.pose[:3, 3].tolist(), earlier.pose[:3, 3].tolist())

    def moved_in_no_time(self, earlier: "Moment") -> bool:
        return self.timestamp == earlier.timestamp and self.metres_from(earlier) > POSITION_NOISE

    def break_since(self, earlier: "Moment", longest_gap: float = LONGEST_GAP) -> str | None:
        """Why this moment cannot follow the earlier one, if it cannot."""
        if not 0 <= (seconds := self.seconds_since(earlier)) <= longest_gap:
            return f"The timestamp moved by {seconds:+.3f} s"
        if (metres := self.metres_from(earlier)) > TOP_SPEED * seconds + POSITION_SLACK:
            return f"The pose jumped by {metres:.1f} m in {seconds:.3f} s"
        now, before = self.pose.tolist()[:3], earlier.pose.tolist()[:3]
        trace = sum(a[0] * b[0] + a[1] * b[1] + a[2] * b[2] for a, b in zip(now, before, strict=True))
        angle = math.acos(min(max((trace - 1) / 2, -1), 1))
        if angle > TOP_TURN_RATE * seconds + HEADING_SLACK:
            return f"The pose turned by {math.degrees(angle):.0f} degrees in {seconds:.3f} s"
        return None
