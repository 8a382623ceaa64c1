"""ROS bags as scenes, in vehicle axes."""

import os
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic_core import to_json

from bevperc.config import ModelConfig
from bevperc.errors import DamagedFileError, DatasetError
from bevperc.files import file_stamp, sha256
from bevperc.frame import Axes, Frame, FrameWarning
from bevperc.ros import messages, topics
from bevperc.ros.receiver import Receiver
from bevperc.ros.rig import RosRig, read_ros_rig
from bevperc.sensors.axes import model_to_vehicle
from bevperc.sensors.compressed import NvJpeg
from bevperc.sensors.needs import Needs
from bevperc.sensors.pending import Absence, PendingFrame
from bevperc.sources.bag_contents import BagContents
from bevperc.sources.bag_files import find_bags
from bevperc.sources.base import HOPELESS_START, Scene, Source, frames_ahead

PATIENCE = 2.0  # Seconds. Nobody waits for a log, so a sensor's messages may come much later than on a vehicle.


class Bag:
    """One bag, whole or split, or each bag of a folder in turn. `rig` is a file as for `--rig`."""

    def __init__(self, path: str | Path, rig: str | Path | None = None) -> None:
        self._bags = Bags(Path(path), Path(rig) if rig else None)

    def frames(self, config: ModelConfig) -> Iterator[Frame]:
        """As the model of `config` reads them."""
        return (frame for name in self._bags.names() for frame in self._bags.scene(name, Needs.of(config)).frames())


class Bags(Source):
    def __init__(self, root: Path, rig: Path | None, only: str | None = None) -> None:
        self.root, self.rig, self._only = Path(os.path.abspath(root)), read_ros_rig(rig), only  # noqa: PTH100

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        bags = find_bags(self.root)
        if self._only is not None and self._only not in bags:
            raise DatasetError(f"{self.root} has no bag {self._only}. Its first is {next(iter(bags))}.")
        return {name: files for name, files in bags.items() if self._only in (None, name)}

    def names(self) -> list[str]:
        return list(self.files)

    def scene(self, name: str, needs: Needs) -> "BagScene":
        model_to_vehicle(needs.reference)  # It says what to set, before anything is read.
        contents = BagContents.read(self.files[name])
        found = topics.find_sensors(self.rig, needs, contents.kinds)
        leader = found.lidars[0].topic if found.lidars else str(found.cameras[needs.cameras[0]].topic)
        frame_id = messages.frame_of(self.rig.vehicle)
        return BagScene(name, contents, self.rig, needs, contents.topics[leader].messages, frame_id=frame_id)


@dataclass(frozen=True)
class BagScene(Scene):
    name: str
    contents: BagContents
    rig: RosRig
    needs: Needs
    expected: int  # The messages of the sensor that sets the frames' times.
    indices: Sequence[int] = range(2**62)
    frame_id: str = "base_link"
    axes: Axes = "vehicle"

    def __len__(self) -> int:
        return bisect_left(self.indices, self.expected)

    def only(self, indices: Sequence[int]) -> "BagScene":
        return replace(self, indices=indices)

    def fingerprint(self) -> str:
        files = [(ascii(file), file_stamp(file)) for file in self.contents.files]
        return sha256(to_json([self.name, files, self.rig, self.needs, repr(self.indices)]))

    def frames(self, nvjpeg: NvJpeg | None = None) -> Generator[Frame, None, None]:
        """Later frames are decoded on all cores while one is in use."""
        ahead, building = frames_ahead(len(self.needs.cameras)), deque[Future[Frame]]()
        with ThreadPoolExecutor(ahead) as pool, closing(self._chosen()) as chosen:
            for pending in chosen:
                building.append(pool.submit(pending.build, nvjpeg))
                if len(building) > ahead:
                    yield building.popleft().result()
            yield from (future.result() for future in building)

    def _chosen(self) -> Generator[PendingFrame, None, None]:
        """Each waits for the next, since the last one carries the news of a cut."""
        receiver = Receiver(self.rig, self.needs, self.contents.kinds, PATIENCE, live=False, scene=self.name)
        last, sensors = None, _SensorWatch()
        with closing(self._pending(receiver)) as every:
            for index, pending in enumerate(every):
                sensors.note(pending)
                if index in self.indices:
                    yield from [last] if last else []
                    last = pending
                if index >= self.indices[-1]:
                    sensors.check(ended=False)
                    break
            else:
                sensors.check(ended=True)
                self._check_stamps(receiver, sensors.frames)
                cut = [f"{file} breaks off, so its last messages are lost." for file in self.contents.cut]
                ending = [FrameWarning(text, "unreadable_file") for text in cut] + receiver.assembler.report_lost()
                last = last and _warned(last, ending)
        yield from [last] if last else []

    def _pending(self, receiver: Receiver) -> Generator[PendingFrame, None, None]:
        for topic, content in self.contents.latched:
            if topic in receiver.handlers:
                self._receive(receiver, topic, content)
        damage: list[FrameWarning] = []
        with closing(self.contents.messages(receiver.handlers)) as logged:
            for topic, content in logged:
                damage += self._receive(receiver, topic, content)[: 1 - len(damage)]
                for pending in receiver.assembler.pending():
                    yield _warned(pending, damage)
                    damage = []
        remaining = receiver.assembler.pending(finishing=True)
        while remaining and self.contents.cut and remaining[-1].unused:
            remaining.pop()  # The cut took the rest of this frame.
        yield from (_warned(pending, damage if pending is remaining[0] else []) for pending in remaining)

    def _receive(self, receiver: Receiver, topic: str, content: bytes) -> list[FrameWarning]:
        try:
            receiver.receive(topic, content, self.contents.topics[topic].serialization)
        except DamagedFileError as error:
            return [FrameWarning(str(error), "unreadable_file", topic)]
        return []

    def _check_stamps(self, receiver: Receiver, frames: int) -> None:
        if receiver.assembler.lost > frames:
            raise DatasetError(
                f"{receiver.assembler.lost} of its {self.expected} leading messages repeat or go back in time. "
                "Frames are made by header stamps, which this driver seems not to set."
            )
        if not frames:
            raise DatasetError(
                "It breaks off before its first whole frame." if self.contents.cut else "It has no frame."
            )


class _SensorWatch:
    """A sensor may start late or drop out. One that never gives anything is a fault of the rig or of its clock."""

    def __init__(self) -> None:
        self.frames, self._unused, self._reasons = 0, Counter[str](), dict[str, Absence]()
        self._damage = ""

    def note(self, pending: PendingFrame) -> None:
        self.frames += 1
        self._unused.update(pending.unused.keys())
        self._reasons |= pending.unused
        self._damage = next(
            (f" {each}" for each in pending.frame.warnings if each.kind == "unreadable_file"), self._damage
        )
        if self.frames == HOPELESS_START:
            self.check(ended=False)

    def check(self, *, ended: bool) -> None:
        for name, count in self._unused.items():
            if count == self.frames and (ended or self._reasons[name].has_started):
                raise DatasetError(
                    f"None of the first {count} frames has {name}. {self._reasons[name].text}.{self._damage} "
                    "A --rig file can give a sensor's `time_offset`, `frame` or `extrinsics`, and the `vehicle`."
                )


def _warned(pending: PendingFrame, warnings: Collection[FrameWarning]) -> PendingFrame:
    if not warnings:
        return pending
    return replace(pending, frame=replace(pending.frame, warnings=(*pending.frame.warnings, *warnings)))
