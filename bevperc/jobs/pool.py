"""Scenes dealt out to several workers, each with an engine of its own. On one machine, those are processes."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack
from multiprocessing.connection import Connection

import torch

from bevperc.jobs.worker import Job, Outcome, Task, Worker

Submit = Callable[[Task], Future[Outcome]]

_worker: Worker  # In a worker's own process.


def deal(
    tasks: Iterator[Task], workers: int, start: Callable[[int], Submit], deaths: tuple[type[Exception], ...]
) -> Iterator[Outcome]:
    """`start` makes the worker of a given number. A task raises one of `deaths` if its worker dies."""
    started: dict[int, Submit] = {}
    idle = list(reversed(range(workers)))
    running: dict[Future[Outcome], tuple[int, Task]] = {}
    while True:
        while idle and (task := next(tasks, None)):
            if (number := idle.pop()) not in started:
                started[number] = start(number)
            running[started[number](task)] = number, task
        if not running:
            return
        for finished in wait(running, return_when=FIRST_COMPLETED).done:
            number, task = running.pop(finished)
            idle.append(number)
            try:
                outcome = finished.result()
            except deaths as error:
                del started[number]  # A new worker takes the next scene.
                outcome = Outcome(task.scene.name, f"Its worker died: {error}")
            yield outcome


def run_in_processes(workers: int, job: Job, tasks: Iterator[Task]) -> Iterator[Outcome]:
    """The workers share out this machine's cores, and its GPUs unless the job names one."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    threads = max(torch.get_num_threads() // workers, 1)
    lifeline, our_end = context.Pipe(duplex=False)
    with ExitStack() as pools, our_end:

        def start(number: int) -> Submit:
            device = f"cuda:{number % torch.cuda.device_count()}" if job.device == "cuda" else job.device
            # One death breaks a whole pool, so each worker has its own.
            pool = ProcessPoolExecutor(1, context, _begin, (job._replace(device=device), threads, lifeline))
            pools.enter_context(pool)
            return lambda task: pool.submit(_run, task)

        yield from deal(tasks, workers, start, (BrokenExecutor,))


def _begin(job: Job, threads: int, lifeline: Connection) -> None:
    global _worker
    _worker = Worker(job)
    torch.set_num_threads(threads)
    threading.Thread(target=_exit_when_cut, args=[lifeline], daemon=True).start()


def _exit_when_cut(lifeline: Connection) -> None:
    """A pool's process would outlive a run that is killed, and go on writing to its folder."""
    lifeline.poll(None)
    os._exit(0)


def _run(task: Task) -> Outcome:
    return _worker.run(task)
