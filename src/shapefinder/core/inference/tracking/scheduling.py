"""Runs a tracker's jobs on an executor, or else in the calling thread, with the same results."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Scheduler:
    """An optional `executor`. Its jobs must not wait for other jobs."""

    executor: Executor | None = None

    def map_items(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Return the result of `function` for each of `items`."""
        return list(self.executor.map(function, items) if self.executor else map(function, items))

    def start_job(self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Start `job`, and return the function that waits for its result."""
        if self.executor:
            return self.executor.submit(job).result
        result = job()
        return lambda: result
