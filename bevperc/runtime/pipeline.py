"""Keeping a GPU busy: the next frame is uploaded, and the last result written, while this frame runs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from bevperc.frame import Array, Frame
from bevperc.sensors.arrays import to_device


def one_ahead(frames: Iterable[Frame], prepare: Callable[[Frame], Frame]) -> Iterator[Frame]:
    """Each frame prepared, the next one meanwhile in the background. An error waits for the frames before it.

    `frames` advances on the caller's thread, and only once the last frame is prepared, so it may reuse its arrays.
    """
    source = iter(frames)
    with ThreadPoolExecutor(1) as pool:

        def start() -> Future[Frame] | None:
            try:
                return pool.submit(prepare, next(source))
            except StopIteration:
                return None
            except Exception as error:
                failed: Future[Frame] = Future()
                failed.set_exception(error)
                return failed

        pending = start()
        while pending:
            frame, pending = pending.result(), start()
            yield frame


@contextmanager
def one_behind() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yields a function that starts a task in the background, once the last has ended. It raises that one's error."""
    pending: list[Future[None]] = []

    def start(task: Callable[[], None]) -> None:
        if pending:
            pending.pop().result()
        pending.append(pool.submit(task))

    with ThreadPoolExecutor(1) as pool:
        yield start
        if pending:
            pending.pop().result()


def uploaded(frame: Frame, stream: torch.cuda.Stream) -> Frame:
    """A checked frame with copies of its arrays on the stream's GPU, ready to read."""

    def copy(array: Array) -> Tensor:
        return array.to(stream.device, copy=True) if isinstance(array, Tensor) else to_device(array, stream.device)

    with torch.cuda.stream(stream):
        cameras = {name: camera and replace(camera, image=copy(camera.image)) for name, camera in frame.cameras.items()}
        points = None if frame.points is None else copy(frame.points)
    stream.synchronize()
    return replace(frame, cameras=cameras, points=points)
