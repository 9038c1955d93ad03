"""Wall time and peak memory of commands and calls."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter

import psutil

SHAPEFINDER_COMMAND = [sys.executable, "-m", "shapefinder"]
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.01


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_megabytes: float


def measure_command(*arguments):
    """Return the wall time and the sampled peak resident memory. A failed command ends the benchmark."""
    peak_bytes = 0
    with tempfile.TemporaryFile() as output:
        start = perf_counter()
        process = psutil.Popen([*map(str, arguments)], stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                process.wait(MEMORY_SAMPLE_INTERVAL_SECONDS)
        seconds = perf_counter() - start
        if process.returncode:
            output.seek(0)
            sys.exit(f"{arguments[:5]} failed:\n{output.read().decode(errors='replace')}")
    return ResourceUsage(seconds, peak_bytes / 1e6)


def time_call(function, *arguments, **keywords):
    """Return the wall time of one call in seconds."""
    start = perf_counter()
    function(*arguments, **keywords)
    return perf_counter() - start
