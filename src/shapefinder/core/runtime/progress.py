"""Progress reporting: a long task is a generator that yields `Progress` and returns its result."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    """A progress report.

    Attributes
    ----------
    stage : str
        The current stage, as shown to the user.
    fraction : float
        The completed fraction of the whole task, from 0 to 1.
    objective : float or None
        The training objective, in the report that follows an iteration of dCCCP.
    """

    stage: str
    fraction: float
    objective: float | None = None


ProgressCallback = Callable[[Progress], object]
Steps = Generator[Progress, None, Result]
"""A long task. Closing the generator cancels it."""


def run_to_completion(steps: Steps[Result], report: ProgressCallback | None = None) -> Result:
    """Exhaust a task's generator.

    Parameters
    ----------
    steps : generator
        The task.
    report : callable, optional
        Called with each `Progress`.

    Returns
    -------
    object
        The generator's return value.
    """
    while True:
        try:
            progress = next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        if report:
            report(progress)
