"""One object in one image: an annotation or a detection.

Points are float64 (row, column) with pixel centres on integers. A missing landmark is a row of NaN.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.geometry.boxes import Box, compute_bounding_box
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

MIN_DOUBTFUL_LINK = 0.2
"""A track's link needs review from this `Detection.link_doubt` up."""


def drop_missing_points(points: Array) -> Array:
    """Return the rows of (n, 2) `points` that have no NaN."""
    return points[~np.isnan(points).any(axis=1)]


class ReviewStatus(StrEnum):
    """Who produced a specimen's geometry, and whether a person has checked it."""

    MANUAL = "manual"
    CORRECTED = "corrected"
    ACCEPTED = "accepted"
    UNREVIEWED = "unreviewed"


@dataclass(frozen=True, eq=False, kw_only=True)
class Specimen:
    """An object's geometry, labels and scale. Any of its four kinds of geometry may be absent.

    Attributes
    ----------
    box : Box or None
        (top, left, bottom, right).
    outline : (n, 2) array or None
        A closed polygon.
    landmarks : (k, 2) array or None
    curves : tuple of (n, 2) arrays
        Open polylines, in the order of the scheme's curves.
    category : str
    ignored : bool
        Whether this marks a region that is neither an example nor background.
    name : str
        The label that a person or a file gave.
    comment : str
    scale : float or None
        The length of a pixel in `unit`.
    unit : str
        Empty if the scale's source names no unit.
    scale_source : ScaleSource or None
    id : str
        The stable identifier that exports carry; empty until one is assigned.
    attributes : mapping of str to str
        Free variables, such as population or sex.
    review : ReviewStatus
    unfinished : bool
        Whether some landmarks were neither placed nor skipped.
    track : int or None
        The number of the animal in its clip, from 1; None outside tracking.
    interpolated : bool
        Whether the position was inferred from neighbouring frames. No shape is measured from such a specimen.
    """

    box: Box | None = None
    outline: Array | None = None
    landmarks: Array | None = None
    curves: tuple[Array, ...] = ()
    category: str = "specimen"
    ignored: bool = False
    name: str = ""
    comment: str = ""
    scale: float | None = None
    unit: str = ""
    scale_source: ScaleSource | None = None
    id: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)
    review: ReviewStatus = ReviewStatus.MANUAL
    unfinished: bool = False
    track: int | None = None
    interpolated: bool = False

    def get_scale(self) -> Scale | None:
        """Return `scale`, `unit` and `scale_source` as one value, or None without a scale."""
        return None if self.scale is None else Scale(self.scale, self.unit, self.scale_source)

    def with_scale(self, scale: Scale | None) -> Self:
        """Return a copy that has `scale`; with None, a copy that has no scale."""
        if scale is None:
            return replace(self, scale=None, unit="", scale_source=None)
        return replace(self, scale=scale.size, unit=scale.unit, scale_source=scale.source)

    @property
    def bounds(self) -> Box:
        """`box`, or else the bounding box of the outline, or else that of the points."""
        if self.box is not None:
            return self.box
        if self.outline is not None:
            return compute_bounding_box(self.outline)
        points = np.concatenate(
            [np.empty((0, 2)) if self.landmarks is None else self.landmarks, *self.curves]
        )
        if np.isnan(points).all():
            raise ShapefinderError(f"specimen {self.name!r} has no box, outline or point")
        return compute_bounding_box(points)


@dataclass(frozen=True, eq=False, kw_only=True)
class Detection(Specimen):
    """A specimen that a model detected.

    Attributes
    ----------
    score : float
        The probability that the detection is a true positive.
    pose : Pose
    fragments : tuple of (n, 2) arrays
        The contour fragment that each or-node selected; empty where it selected none.
    shape_scores : (modes,) array or None
        The coefficients of the shape prior's modes.
    uncertainty : (k,) array or None
        Each landmark's expected error, in pixels.
    doubt : float
        The mean of `uncertainty`, or else the outline's expected error, as a fraction of the object's length.
    doubtful : bool
        Whether the detection should be reviewed first.
    link_doubt : float
        The estimated probability that `track` held another animal in its previous observed frame.
    """

    score: float
    pose: Pose
    fragments: tuple[Array, ...] = ()
    shape_scores: Array | None = None
    uncertainty: Array | None = None
    doubt: float = 0.0
    doubtful: bool = False
    link_doubt: float = 0.0
    review: ReviewStatus = ReviewStatus.UNREVIEWED


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """A frame with its annotations, as training takes it.

    Attributes
    ----------
    source : FrameSource
    specimens : tuple of Specimen
    complete : bool
        Whether every object is annotated. Only then is the rest of the image used as background.
    rejected : tuple of Specimen
        False detections, which are hard negatives even if the image is not complete.
    """

    source: FrameSource
    specimens: tuple[Specimen, ...]
    complete: bool = True
    rejected: tuple[Specimen, ...] = ()
