"""Per-pixel training targets that are derived from an object's mask."""

from shapefinder.core.features.convolution import apply_box_blur
from shapefinder.core.runtime.arrays import Array

_BAND_KERNEL_SIZE = 3


def compute_boundary_band(mask: Array) -> Array:
    """Return a map that is 1 on the edge of a (rows, columns) `mask` and falls to 0 within two pixels."""
    blurred = apply_box_blur(mask, _BAND_KERNEL_SIZE)
    return 4 * blurred * (1 - blurred)
