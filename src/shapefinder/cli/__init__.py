"""The `shapefinder` command. Only the command that runs is imported, so that `--help` is immediate."""

import gc
import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType

from shapefinder.cli.options import build_parser
from shapefinder.core.runtime.errors import ShapefinderError

_SIGNAL_STATUS_OFFSET = 128
"""Shells report a process that a signal ended as this plus the signal's number."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, which default to those of the process, and return its exit status."""
    if isinstance(sys.stdout, TextIOWrapper):
        # A name that the console's encoding lacks must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    try:
        with _print_log_records(options.verbose), _exit_on_termination():
            _import_command(options.command, owns_process=arguments is None).run(options)
    except KeyboardInterrupt as interruption:
        return _report_error(str(interruption) or "interrupted", _SIGNAL_STATUS_OFFSET + signal.SIGINT)
    except MemoryError:
        return _report_error("out of memory")
    except (ShapefinderError, OSError) as error:
        return _report_error(str(error))
    return 0


@contextmanager
def _print_log_records(verbose: bool) -> Iterator[None]:
    """Print the package's warnings, and with `verbose` all its log records, among the command's output."""
    from shapefinder.cli.console import ConsoleHandler

    logger, handler = logging.getLogger("shapefinder"), ConsoleHandler()
    previous_level = logger.level
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM, which job schedulers send, into SystemExit, so that temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_STATUS_OFFSET + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _report_error(message: str, status: int = 1) -> int:
    for line in message.splitlines():
        print(f"shapefinder: {line}", file=sys.stderr)
    return status


def _import_command(name: str, owns_process: bool) -> ModuleType:
    """Import a command's module. In a process of its own, keep the garbage collector off the imports.

    Their objects live until exit, and sweeping them takes about a fifth of a short command's time.
    """
    if not owns_process:
        return import_module(f"shapefinder.cli.{name}")
    gc.disable()
    module = import_module(f"shapefinder.cli.{name}")
    gc.freeze()
    gc.enable()
    return module
