"""Grouping several sensors' readings by time, in whatever order they arrive.

The first sensor leads: each of its readings makes a group, with every other sensor's nearest reading. While it is
silent, the next one leads. Waiting is measured on the readings' own timestamps, so a log gives the same groups at
any speed.
"""

import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

USUAL_PERIOD = 0.1  # Seconds, until a sensor has shown its own.
SILENT_PERIODS = 2.5
GAP_PERIODS, NEAREST_PERIODS = 1.5, 0.55  # A little over one period and over half of one, which allows for jitter.
RESTART = 0.3  # Seconds. A leader's reading from this far before the last group is not late: time has gone back.
FASTEST_RATE, LEAST_ROOM = 100, 64  # Readings a second, and readings. Together they bound what a sensor holds.


class Reading(NamedTuple):
    timestamp: float
    content: Any
    arrived: float  # On the synchronizer's clock.


class Group(NamedTuple):
    timestamp: float
    readings: dict[str, Reading]  # Those that are near enough.
    misses: dict[str, float | None]  # For each other sensor, the seconds to its nearest reading, if it has had any.


class _Sensor:
    def __init__(self, room: int) -> None:
        self.readings: deque[Reading] = deque(maxlen=room)  # In the order of arrival.
        self.recent: deque[float] = deque(maxlen=9)
        self.period = USUAL_PERIOD
        self.heard = 0.0
        self.to_clock = -math.inf  # Sensors need not agree on the time, and one may jump.

    def nearest(self, timestamp: float) -> Reading | None:
        return min(self.readings, key=lambda reading: abs(reading.timestamp - timestamp), default=None)


class Synchronizer:
    """With `in_order`, each sensor is trusted to deliver its readings in order, which saves waiting after a gap."""

    def __init__(self, names: Sequence[str], patience: float, max_skew: float, *, in_order: bool) -> None:
        self._sensors = {name: _Sensor(max(round(FASTEST_RATE * patience), LEAST_ROOM)) for name in names}
        self._patience, self._max_skew, self._in_order = patience, max_skew, in_order
        self._first = self._last_leader = names[0]
        self.clock = 0.0  # Seconds of data so far. It never goes back.
        self.last = -math.inf  # The last group's timestamp.
        self.lost = 0  # The leader's readings that came too late for a group, or for which there was no room.

    def add(self, name: str, timestamp: float, content: Any) -> None:
        sensor = self._sensors[name]
        if timestamp + sensor.to_clock < self.clock - self._patience:
            sensor.to_clock = self.clock - timestamp
        sensor.heard = self.clock = max(self.clock, timestamp + sensor.to_clock)
        is_repeat = timestamp in sensor.recent and any(timestamp == each.timestamp for each in sensor.readings)
        is_full = len(sensor.readings) == sensor.readings.maxlen and sensor.readings[0].timestamp > self.last
        if name == self._last_leader and (is_repeat or is_full or timestamp <= self.last):
            self.lost += 1
        if not is_repeat:
            sensor.readings.append(Reading(timestamp, content, self.clock))
            sensor.recent.append(timestamp)
            if steps := [later - earlier for earlier, later in pairwise(sorted(set(sensor.recent)))]:
                sensor.period = statistics.median_low(steps)

    def starts_again(self, name: str, timestamp: float) -> bool:
        """Whether that reading shows that time has gone back, as when a log loops."""
        return timestamp < self.last - RESTART and name in (self._leader(), self._first)

    def restart(self, timestamp: float) -> None:
        self.last = -math.inf
        for sensor in self._sensors.values():
            kept = [each for each in sensor.readings if abs(each.timestamp - timestamp) <= self._max_skew]
            sensor.readings.clear()
            sensor.readings.extend(kept)
            sensor.to_clock = -math.inf

    def take(self, is_placed: Callable[[Group], bool], *, finishing: bool) -> Group | None:
        """The next group, once nothing that it lacks is worth waiting for. `is_placed` can ask for more patience."""
        leader = self._leader()
        if (lead := self._next_reading(leader)) is None:
            return None
        group = self._group(lead.timestamp)
        is_due = finishing or self.clock - lead.arrived > self._patience
        if not (is_due or (self._is_complete(leader, lead.timestamp) and is_placed(group))):
            return None
        self.last, self._last_leader = lead.timestamp, leader
        for sensor in self._sensors.values():
            while sensor.readings and sensor.readings[0].timestamp < self.last - self._max_skew:
                sensor.readings.popleft()
        return group

    def _leader(self) -> str:
        for name, sensor in self._sensors.items():
            # A log's first sensor is known to come. Live, it may never.
            is_awaited = name == self._first and not sensor.recent and not self._in_order
            if is_awaited or not self._is_silent(sensor) or self._next_reading(name):
                return name
        return self._first

    def _next_reading(self, name: str) -> Reading | None:
        # One that stands in keeps to about the first sensor's rate.
        after = self.last + (0 if name == self._first else 0.75 * self._sensors[self._first].period)
        later = (reading for reading in self._sensors[name].readings if reading.timestamp > after)
        return min(later, key=lambda reading: reading.timestamp, default=None)

    def _is_silent(self, sensor: _Sensor) -> bool:
        period = sensor.period if len(sensor.recent) > 1 else max(each.period for each in self._sensors.values())
        return self.clock - sensor.heard > max(self._patience, SILENT_PERIODS * period)

    def _is_complete(self, leader: str, timestamp: float) -> bool:
        """After a gap, the leader's own missing readings may still come."""
        sensor = self._sensors[leader]
        follows_a_gap = -math.inf < self.last < timestamp - GAP_PERIODS * sensor.period and len(sensor.recent) > 1
        if follows_a_gap and not self._in_order:
            return False
        return all(self._is_settled(each, timestamp) for each in self._sensors.values())

    def _is_settled(self, sensor: _Sensor, timestamp: float) -> bool:
        """Whether no nearer reading is to be expected."""
        nearest = sensor.nearest(timestamp)
        if nearest and abs(nearest.timestamp - timestamp) <= NEAREST_PERIODS * sensor.period:
            return True
        has_passed = self._in_order and any(each.timestamp > timestamp for each in sensor.readings)
        return has_passed or self._is_silent(sensor)

    def _group(self, timestamp: float) -> Group:
        group = Group(timestamp, {}, {})
        for name, sensor in self._sensors.items():
            if (nearest := sensor.nearest(timestamp)) and abs(nearest.timestamp - timestamp) <= self._max_skew:
                group.readings[name] = nearest
            else:
                known = nearest.timestamp if nearest else sensor.recent[-1] if sensor.recent else None
                group.misses[name] = None if known is None else known - timestamp
        return group
