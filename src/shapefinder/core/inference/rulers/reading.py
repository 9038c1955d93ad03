"""The result of searching one image for a ruler."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from shapefinder.core.data.scale import Scale
from shapefinder.core.runtime.arrays import Array


class DeclineReason(StrEnum):
    """Why an image has no scale. The values are shown to the user."""

    NOT_FOUND = "no ruler or scale bar like the marked one was found"
    OTHER_GRADUATION = "the ticks differ from those of the marked ruler"
    AMBIGUOUS_GRADUATION = "too little of the ruler is visible to tell what one tick interval measures"
    OTHER_LABEL = "the scale bar's label differs from that of the marked one"
    CONFLICT = "two rulers or scale bars give different scales"
    PERSPECTIVE = "the ruler is tilted, so its tick spacing changes along it"


@dataclass(frozen=True, eq=False)
class Measurement:
    """A candidate for the marked ruler in one image.

    Attributes
    ----------
    ends : (2, 2) ndarray
        The (row, column) of the first and last tick's centres, or of the bar's ends.
    ticks : (n, 2, 2) ndarray
        The two ends of each tick. Empty for a bar.
    pixel_size : float or None
        The length of a pixel in the marked ruler's unit. None if the candidate was declined.
    reason : DeclineReason or None
        Why `pixel_size` is None.
    """

    ends: Array
    ticks: Array
    pixel_size: float | None = None
    reason: DeclineReason | None = None


@dataclass(frozen=True, eq=False)
class RulerReading:
    """The scale of one image, or the reason why it has none.

    Attributes
    ----------
    scale : Scale or None
        With the source `ScaleSource.RULER`. None if the image was declined.
    reason : str
        Why `scale` is None, for the user; otherwise empty.
    ends : (2, 2) ndarray or None
        The (row, column) ends of the measured line. A declined image has them if a ruler was found.
    ticks : (n, 2, 2) ndarray
        The two (row, column) ends of each tick. Empty for a bar.
    is_outlier : bool
        Whether `scale` is far from those of the other images in its batch.
    """

    scale: Scale | None = None
    reason: str = ""
    ends: Array | None = None
    ticks: Array = field(default_factory=lambda: np.empty((0, 2, 2)))
    is_outlier: bool = False

    @property
    def length(self) -> float | None:
        """The distance between `ends` in the unit of `scale`."""
        if self.scale is None or self.ends is None:
            return None
        return float(np.linalg.norm(self.ends[1] - self.ends[0])) * self.scale.size

    @property
    def note(self) -> str:
        """Why the reading needs review, for the user; empty if it does not."""
        if self.scale is None:
            return f"no scale, because {self.reason}"
        return "the scale is far from those of the other images" if self.is_outlier else ""

    @property
    def needs_review(self) -> bool:
        """Whether the image was declined or is an outlier."""
        return self.scale is None or self.is_outlier
