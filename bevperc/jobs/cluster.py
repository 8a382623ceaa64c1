"""Scenes spread over Ray workers, each with an engine of its own."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bevperc.errors import BackendError, BevpercError, ConfigError
from bevperc.jobs.folder import RUN
from bevperc.jobs.worker import Job, Outcome, Task, Worker

SMALLEST_STORE = 2**27  # Bytes. Only descriptions of scenes pass through it, and Ray would take a third of the memory.


def run_on_ray(workers: int, address: str | None, job: Job, tasks: Iterator[Task]) -> Iterator[Outcome]:
    """The workers read the bundle and the data, and write the results, at the same paths as this machine."""
    if (task := next(tasks, None)) is None:
        return
    with _connected(address) as ray:
        resources = ray.cluster_resources()
        gpus = 0 if job.device == "cpu" else resources.get("GPU", 0)
        # Claiming no CPUs lets any number of workers start. They share them out by thread count instead.
        remote = ray.remote(num_cpus=0, num_gpus=gpus and 1 / math.ceil(workers / gpus), scheduling_strategy="SPREAD")
        kind, threads = remote(_Actor), max(int(resources.get("CPU", 1)) // workers, 1)
        idle: list[Any] = []
        running: dict[Any, tuple[Any, Task]] = {}
        while task or running:
            while task and len(running) < workers:
                actor = idle.pop() if idle else kind.remote(job, threads)
                running[actor.run.remote(task)] = actor, task
                task = next(tasks, None)
            (finished,), _ = ray.wait(list(running))
            actor, done = running.pop(finished)
            try:
                outcome = ray.get(finished)
                idle.append(actor)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, BevpercError | OSError):
                    raise BackendError(f"A worker could not go on: {error.cause}") from error
                raise
            except ray.exceptions.RayError as error:  # Out of memory, say. A new worker takes the next scene.
                outcome = Outcome(done.scene.name, [], f"Its worker died: {error}")
            yield outcome


class _Actor(Worker):
    def __init__(self, job: Job, threads: int) -> None:
        super().__init__(job)
        torch.set_num_threads(min(threads, os.cpu_count() or 1))

    def run(self, task: Task, *unused: Any) -> Outcome:
        if not (task.folder.parents[1] / RUN).exists():
            raise ConfigError(f"It cannot see {task.folder.parents[1]}. Put --out on a disk that all machines share.")
        return super().run(task)


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:  # Despite its name, this is what keeps an instance on the loopback address on any system.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        raise ConfigError(f"--workers needs Ray ({error}). Install bevperc's `ray` extra.") from error
    local: dict[str, Any] = {"address": "local", "include_dashboard": False, "object_store_memory": SMALLEST_STORE}
    try:
        ray.init(**({"address": address} if address else local), logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, TimeoutError) as error:
        raise ConfigError(f"Cannot use Ray at {address or 'this machine'}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
