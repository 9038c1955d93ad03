"""The units of time in microscopy metadata."""

from math import isfinite

import numpy as np

from shapefinder.core.runtime.arrays import Array

_UNIT_NAMES = {
    1e-9: "ns nsec nanosecond",
    1e-6: "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s usec microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
    86400.0: "d day",
}
_SECONDS = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}


def convert_to_seconds(value: object, unit: object) -> float | None:
    """Return a duration in seconds; None unless `value` is a finite number and `unit` a unit of time."""
    name = str(unit).strip().lower()
    factor = _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"))
    return value * factor if factor and isinstance(value, int | float) and isfinite(value) else None


def compute_regular_times(interval: object, unit: object, frame_count: int) -> Array | None:
    """Return the (frame_count,) seconds of evenly spaced frames; None without a positive `interval`."""
    seconds = convert_to_seconds(interval, unit)
    return np.arange(frame_count) * seconds if seconds and seconds > 0 else None
