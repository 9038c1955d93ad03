"""Cancellable parallel execution on threads, and the composition of progress reports."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TypeVar

from shapefinder.core.runtime.progress import Progress, Steps

Item = TypeVar("Item")
Result = TypeVar("Result")

Work = Generator[Progress | None, None, Result]
"""Like `Steps`, but it may yield None as a cancellation point, and may leave `Progress.stage` empty."""

_POLL_TIMEOUT_SECONDS = 0.2
_MAX_DEFAULT_THREADS = 8


def count_cores() -> int:
    """Return the number of cores available to this process, which a cluster's scheduler may limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def make_progress(fraction: float) -> Progress:
    """Return a report that `fraction` of the current stage is complete."""
    return Progress("", fraction)


def map_in_parallel(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    report_progress: bool = False,
    threads: int | None = None,
) -> Work[list[Result]]:
    """Apply `function` to each item in a thread pool.

    Closing the generator cancels the calls that have not started and waits for the others.

    Parameters
    ----------
    function : callable
        Called with one item. It runs concurrently only while it releases the GIL.
    items : sequence
        The arguments.
    report_progress : bool
        Whether to report the fraction of items completed.
    threads : int, optional
        The pool size. By default, the number of cores up to 8.

    Yields
    ------
    Progress or None
        After each item, and None at regular intervals while waiting.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    pool = ThreadPoolExecutor(threads or min(count_cores(), _MAX_DEFAULT_THREADS))
    try:
        futures = [pool.submit(function, item) for item in items]
        for index, future in enumerate(futures):
            while not wait([future], _POLL_TIMEOUT_SECONDS).done:
                yield None
            future.result()  # Raises the call's exception without waiting for the remaining items.
            yield make_progress((index + 1) / len(futures)) if report_progress else None
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


def rescale_progress(work: Work[Result], start: float, end: float, stage: str = "") -> Steps[Result]:
    """Run `work` as one interval of a larger task.

    Parameters
    ----------
    work : generator
        Reports fractions from 0 to 1.
    start, end : float
        The fractions of the larger task that 0 and 1 map to.
    stage : str
        The stage name for reports that have none.

    Yields
    ------
    Progress
        With a fraction that never decreases. A None from `work` repeats the latest fraction.

    Returns
    -------
    object
        The result of `work`.
    """
    latest = Progress(stage, start)
    with closing(work):
        while True:
            yield latest
            try:
                update = next(work)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            if update is None:
                latest = replace(latest, objective=None)
            else:
                fraction = max(latest.fraction, start + (end - start) * update.fraction)
                latest = Progress(update.stage or stage, fraction, update.objective)


def run_in_thread(function: Callable[[], Result]) -> Work[Result]:
    """Run a blocking call in a thread, yield None while it runs, and return its result."""
    return (yield from map_in_parallel(lambda _: function(), [None]))[0]


class StageSchedule:
    """Divides a task's progress among consecutive named stages.

    Parameters
    ----------
    weights : dict of str to float
        Each stage's approximate relative duration, in order of execution.
    """

    def __init__(self, weights: dict[str, float]) -> None:
        total_weight = sum(weights.values())
        edges = [edge / total_weight for edge in accumulate(weights.values(), initial=0)]
        self._intervals = dict(zip(weights, pairwise(edges), strict=True))

    def __call__(self, stage: str, work: Work[Result]) -> Steps[Result]:
        """Run `work` and report its progress within the interval of `stage`."""
        return rescale_progress(work, *self._intervals[stage], stage)
