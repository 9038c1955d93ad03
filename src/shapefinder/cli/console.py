"""Console output: messages, log records and progress."""

import logging
import sys
from contextlib import closing
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

from shapefinder.core.runtime.progress import Progress, Steps, run_to_completion

Result = TypeVar("Result")

_BAR_FORMAT = "{percentage:3.0f}% |{bar:24}| {elapsed}, {remaining} left  {desc}"
_LOG_INTERVAL_SECONDS = 30
"""The time between lines of progress where the output is not a terminal."""


class ConsoleHandler(logging.Handler):
    """Prints log records. Those below WARNING start with the name of their logger."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record` with `print_lines`."""
        prefix = "" if record.levelno >= logging.WARNING else f"{record.name}: "
        print_lines(prefix + self.format(record))


def print_lines(*lines: str) -> None:
    """Print above any progress bar, and flush, so that a log file shows how far a run has come."""
    for line in lines:
        tqdm.write(line)
    sys.stdout.flush()


def run_with_progress(steps: Steps[Result], *, uses_kernels: bool = True) -> Result:
    """Run `steps` with a progress bar on a terminal, and with an occasional line elsewhere."""
    from shapefinder.core.runtime.jit import is_compiled

    if uses_kernels and not is_compiled():
        print_lines("Compiling for this computer. This adds up to half a minute to the first run.")
    last_log_time = monotonic()

    def show_progress(progress: Progress) -> None:
        nonlocal last_log_time
        if not bar.disable:
            bar.set_description_str(progress.stage, refresh=False)
            bar.update(min(progress.fraction, 1) - bar.n)
        elif monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = monotonic()
            print_lines(f"{progress.fraction:4.0%} {progress.stage}")

    bar = tqdm(
        total=1,
        bar_format=_BAR_FORMAT,
        leave=False,
        disable=None,
        miniters=0,
        smoothing=0,
        dynamic_ncols=True,
    )
    with bar, closing(steps):
        return run_to_completion(steps, show_progress)
