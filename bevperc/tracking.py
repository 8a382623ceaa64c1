"""Track ids for the models that have none: a constant-velocity Kalman filter on the ground, in world axes."""

from dataclasses import replace

import numpy as np

from bevperc.matching import match_greedily
from bevperc.result import Boxes
from bevperc.sensors.continuity import Moment

# A box needs the first score to start a track, and only the second to carry one on.
STARTING_SCORE, CONTINUING_SCORE = 0.3, 0.1
FORGET_AFTER = 1.1  # Seconds unseen. At 2 Hz a track outlives one missed frame.
# Standard deviations, in metres and seconds.
POSITION_NOISE, ACCELERATION = 0.4, 3.0
FIRST_SPEED_NOISE = {True: 3.0, False: 8.0}  # By whether the model can see motion.
GATE = 13.8  # Of the squared Mahalanobis distance. It admits 99.9% of true pairs.

# x and y are alike and independent, so they share one covariance of position and velocity.
TRACK = np.dtype(
    [("id", "i8"), ("label", "i8"), ("unseen", "f8"), ("state", "f8", (2, 2)), ("covariance", "f8", (2, 2))]
)


class Tracker:
    """`sees_motion` says whether the model's velocities come from earlier frames or scans, and are not a guess."""

    def __init__(self, *, sees_motion: bool) -> None:
        self._sees_motion = sees_motion
        self._tracks = np.empty(0, TRACK)
        self._next_id = 0

    def reset(self) -> None:
        self._tracks = self._tracks[:0]

    def update(self, boxes: Boxes, now: Moment, seconds: float) -> Boxes:
        """The same boxes, each with an id. Those that belong to a track are `confirmed`; no other id comes again."""
        world = boxes.transformed(now.pose)
        tracks = _predicted(self._tracks, seconds)
        track_of = _assign(world, tracks)
        matched = track_of >= 0
        _correct(tracks, track_of[matched], world.centers[matched, :2])

        ids = np.empty(len(boxes), np.int64)
        ids[matched] = tracks["id"][track_of[matched]]
        ids[~matched] = self._next_id + np.arange(np.count_nonzero(~matched))
        self._next_id += np.count_nonzero(~matched)
        starting = ~matched & (boxes.scores >= STARTING_SCORE)
        kept = tracks[tracks["unseen"] <= FORGET_AFTER]
        self._tracks = np.concatenate([kept, self._started(world[starting], ids[starting])])
        return replace(boxes, track_ids=ids, confirmed=matched | starting)

    def _started(self, boxes: Boxes, ids: np.ndarray) -> np.ndarray:
        tracks = np.zeros(len(boxes), TRACK)
        tracks["id"], tracks["label"], tracks["state"][:, 0] = ids, boxes.labels, boxes.centers[:, :2]
        if boxes.velocities is not None:
            tracks["state"][:, 1] = boxes.velocities
        speed_noise = FIRST_SPEED_NOISE[self._sees_motion and boxes.velocities is not None]
        tracks["covariance"] = np.diag([POSITION_NOISE**2, speed_noise**2])
        return tracks


def _predicted(tracks: np.ndarray, seconds: float) -> np.ndarray:
    step, push = np.array([[1, seconds], [0, 1]]), ACCELERATION * np.array([seconds**2 / 2, seconds])
    tracks = tracks.copy()
    tracks["state"] = step @ tracks["state"]
    tracks["covariance"] = step @ tracks["covariance"] @ step.T + np.outer(push, push)
    tracks["unseen"] += seconds
    return tracks


def _assign(boxes: Boxes, tracks: np.ndarray) -> np.ndarray:
    """Each box's track, or -1. The boxes that could start a track choose first, and the likeliest pairs go first."""
    spread = tracks["covariance"][:, 0, 0] + POSITION_NOISE**2
    distances = np.square(boxes.centers[:, None, :2] - tracks["state"][:, 0]).sum(2) / spread
    is_weak = boxes.scores[:, None] < STARTING_SCORE
    possible = (distances < GATE) & (boxes.labels[:, None] == tracks["label"])
    possible &= boxes.scores[:, None] >= CONTINUING_SCORE
    costs = distances + 2 * np.log(spread)
    rows, columns = match_greedily(np.where(possible, costs + is_weak * (1 + np.ptp(np.append(costs, 0))), np.inf))
    track_of = np.full(len(boxes), -1)
    track_of[rows] = columns
    return track_of


def _correct(tracks: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> None:
    state, covariance = tracks["state"][rows], tracks["covariance"][rows]
    gain = covariance[:, :, :1] / (covariance[:, :1, :1] + POSITION_NOISE**2)
    tracks["state"][rows] = state + gain * (positions[:, None] - state[:, :1])
    tracks["covariance"][rows] = covariance - gain * covariance[:, :1]
    tracks["unseen"][rows] = 0
