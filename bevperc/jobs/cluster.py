"""Workers on a Ray cluster that is already running. We start none, since a new one asks cloud metadata addresses."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bevperc.errors import BackendError, ConfigError
from bevperc.jobs.pool import Submit, deal
from bevperc.jobs.worker import Job, Outcome, Task, Worker
from bevperc.results.folder import RUN


def run_on_ray(workers: int, address: str, job: Job, tasks: Iterator[Task]) -> Iterator[Outcome]:
    """The workers read the bundle and the data, and write the results, at the same paths as this machine."""
    with _connected(address) as ray:
        resources = ray.cluster_resources()
        gpus = 0 if job.device == "cpu" else resources.get("GPU", 0)
        # Claiming no CPUs lets any number of workers start. They share them out by thread count instead.
        remote = ray.remote(num_cpus=0, num_gpus=gpus and 1 / math.ceil(workers / gpus), scheduling_strategy="SPREAD")
        kind, threads = remote(_Actor), max(int(resources.get("CPU", 1)) // workers, 1)

        def start(number: int) -> Submit:
            actor = kind.remote(job, threads)
            return lambda task: actor.run.remote(task).future()

        try:
            yield from deal(tasks, workers, start, (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError))
        except ray.exceptions.RayError as error:
            raise BackendError(f"A worker could not go on: {getattr(error, 'cause', error)}") from error


class _Actor(Worker):
    def __init__(self, job: Job, threads: int) -> None:
        super().__init__(job)
        torch.set_num_threads(min(threads, os.cpu_count() or 1))

    def run(self, task: Task, *unused: Any) -> Outcome:
        if not (task.folder.parents[1] / RUN).exists():
            raise ConfigError(f"It cannot see {task.folder.parents[1]}. Put --out on a disk that all machines share.")
        return super().run(task)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if address in ("", "local"):  # To Ray, these mean to start a cluster.
        raise ConfigError("--address must name a running Ray cluster. For workers on this machine, leave it out.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise ConfigError(f"--address needs Ray ({error}). Install bevperc's `ray` extra.") from error
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, TimeoutError) as error:
        raise ConfigError(f"Cannot use Ray at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
