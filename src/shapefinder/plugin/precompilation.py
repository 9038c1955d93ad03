"""Compilation of the numba kernels in the background, before the first task needs them."""

import atexit
import subprocess
import sys
from threading import Event, Lock, Thread

_COMPILE_SCRIPT = "from shapefinder.core.training.warm_up import compile_kernels; compile_kernels()"
_started, _finished = Lock(), Event()


def compile_in_background() -> None:
    """Start filling numba's cache. Only the first call in a process has an effect."""
    if _started.acquire(blocking=False):
        Thread(target=_run_compiler, name="shapefinder-compile", daemon=True).start()


def is_compiling() -> bool:
    """Return whether a task started now would have to wait for the compiler."""
    return _started.locked() and not _finished.is_set()


def _run_compiler() -> None:
    # A subprocess, because the compiler is Python code and would compete with the GUI thread for the GIL.
    # If it fails, the first task compiles the kernels instead and reports the error.
    command = [sys.executable, "-P", "-c", _COMPILE_SCRIPT]
    try:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            atexit.register(process.kill)
    finally:
        _finished.set()
