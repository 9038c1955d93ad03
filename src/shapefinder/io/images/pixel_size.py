"""The pixel size that an image's metadata state, and whether it is a scale of the specimen."""

from dataclasses import dataclass
from math import isclose, isfinite
from typing import Protocol, Self, runtime_checkable

from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.units import PIXEL_UNITS, convert_scale, normalize_unit

_SQUARE_TOLERANCE = 0.005
"""Relative. It allows for axes calibrated separately; the error of a length is at most half of it."""
_DPI_TOLERANCE = 2e-4
_NOMINAL_DPI = (72, 96, 150, 180, 240, 300, 350, 600)
"""What cameras and photo editors write. Converters restate it in centimetres or micrometres."""
_NON_PHYSICAL_UNITS = ("", "reference frame", *PIXEL_UNITS)


@dataclass(frozen=True)
class PixelSize:
    """The physical extent of a pixel.

    Attributes
    ----------
    width, height : float
        The positive extent along x and along y, both in `unit`.
    unit : str
    """

    width: float
    height: float
    unit: str

    @classmethod
    def from_axes(cls, width: float, x_unit: str, height: float, y_unit: str) -> Self | None:
        """Return the size in `x_unit`; None if an extent is not positive or the units are incompatible."""
        converted_height = _convert_length(height, y_unit, x_unit)
        if converted_height is None or not all(isfinite(size) and size > 0 for size in (width, height)):
            return None
        return cls(width, converted_height, normalize_unit(x_unit))

    @property
    def is_square(self) -> bool:
        """Whether one number describes the pixel."""
        return isclose(self.width, self.height, rel_tol=_SQUARE_TOLERANCE)

    @property
    def warning(self) -> str:
        """Why this size gives no scale, to follow the image's name; empty if there is nothing to report."""
        if not self.is_square:
            size = f"{self.width:g} x {self.height:g} {normalize_unit(self.unit)}".strip()
            return f"pixels are not square ({size}), so sizes are given in pixels only"
        if dpi := self._find_print_resolution():
            return f"{dpi} dpi is a print resolution, not a scale; for a scan, give the scale as {dpi}dpi"
        return ""

    def to_scale(self) -> Scale | None:
        """Return the scale, or None unless the pixel is square and calibrated in a physical unit."""
        unit = normalize_unit(self.unit)
        if self.warning or unit in _NON_PHYSICAL_UNITS:
            return None
        return Scale((self.width + self.height) / 2, unit, ScaleSource.METADATA)

    def _find_print_resolution(self) -> int | None:
        """Return the dots per inch, if they are a nominal value and not a calibration."""
        width_inches = _convert_length(self.width, self.unit, "in")
        if not width_inches:
            return None
        dpi = round(1 / width_inches)
        is_nominal = dpi in _NOMINAL_DPI or normalize_unit(self.unit) == "in"
        return dpi if is_nominal and isclose(dpi * width_inches, 1, rel_tol=_DPI_TOLERANCE) else None


@runtime_checkable
class CalibratedSource(Protocol):
    """A frame source whose metadata may state a pixel size, such as a file or a napari layer."""

    def read_pixel_size(self) -> PixelSize | None: ...


def _convert_length(length: float, unit: str, target_unit: str) -> float | None:
    return convert_scale(Specimen(scale=length, unit=unit), normalize_unit(target_unit))
