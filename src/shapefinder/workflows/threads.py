"""Runs jobs on a thread pool, and waits for jobs wherever they run."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress

Job = TypeVar("Job")
Result = TypeVar("Result")

_POLL_TIMEOUT_SECONDS = 0.2


@contextmanager
def open_thread_pool(
    work: Callable[..., Result], thread_count: int, fractions: dict[Job, float]
) -> Iterator[Callable[[Job], Future[Result]]]:
    """Provide a function that submits `work(job, report=...)` to a thread pool.

    On exit, jobs that have not started are dropped, and the others end at their next progress report.

    Parameters
    ----------
    work : callable
    thread_count : int
    fractions : dict
        Receives the completed fraction of each running job.
    """
    cancelled = Event()

    def report(job: Job, progress: Progress) -> None:
        if cancelled.is_set():
            raise ShapefinderError("cancelled")
        fractions[job] = progress.fraction

    # BLAS's own threads would compete with the pool's, and its sums would depend on their number.
    with threadpool_limits(1):
        pool = ThreadPoolExecutor(thread_count)
        try:
            yield lambda job: pool.submit(work, job, report=partial(report, job))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            cancelled.set()
            pool.shutdown()


def iterate_completed(futures: Sequence[Future[Any]]) -> Iterator[int | None]:
    """Yield the index of each future as it completes, and None at each timeout, so the caller can cancel."""
    completed: SimpleQueue[Future[Any]] = SimpleQueue()
    indices = {future: index for index, future in enumerate(futures)}
    for future in futures:
        future.add_done_callback(completed.put)
    while indices:
        try:
            yield indices.pop(completed.get(timeout=_POLL_TIMEOUT_SECONDS))
        except Empty:
            yield None
