"""The text beside a scale bar. It is compared as an image, so no script or font is assumed."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from shapefinder.core.runtime.arrays import Array

_MIN_GLYPH_HEIGHT = 5
# In glyph heights: the distance of the text from the bar, and the gap between its words.
_MAX_BAR_DISTANCE = 2.5
_MAX_GLYPH_GAP = 1.2
_INK_THRESHOLD = 0.45
_NORMALISED_HEIGHT = 24
_PADDING = 3
_BLUR_SIGMA = 1.0
_MAX_ASPECT_DIFFERENCE = 0.1
_ALIGNMENT_SHIFTS = (-1.0, -0.5, 0.0, 0.5, 1.0)
_MAX_INK_DIFFERENCE = 0.38


@dataclass(frozen=True, eq=False)
class Label:
    """One line of text.

    Attributes
    ----------
    ink : (rows, columns) ndarray
        The text and a margin, with the background at 0 and the strokes at about 1.
    box : (2, 2) ndarray
        The sub-pixel top left and bottom right corners of the text in `ink`.
    """

    ink: Array
    box: Array

    @property
    def size(self) -> Array:
        """The height and width of the text in samples."""
        size: Array = self.box[1] - self.box[0]
        return size

    def resample(self, width: int, shift: tuple[float, float] = (0, 0)) -> Array:
        """Return the blurred text at `_NORMALISED_HEIGHT` by `width` samples, with a margin."""
        step = self.size / (_NORMALISED_HEIGHT, width)
        shape = (_NORMALISED_HEIGHT + 2 * _PADDING, width + 2 * _PADDING)
        offset = self.box[0] + step * (np.array(shift) + 0.5 - _PADDING)
        blurred = ndimage.gaussian_filter(self.ink, _BLUR_SIGMA * step, mode="constant")
        resampled: Array = ndimage.affine_transform(blurred, np.diag(step), offset, shape, order=1)
        return resampled


def find_label(ink: Array, bar_mask: Array) -> Label | None:
    """Return the line of text nearest to a horizontal bar.

    Parameters
    ----------
    ink : (rows, columns) ndarray
        The bar's surroundings, with the background at 0 and the bar at 1.
    bar_mask : (rows, columns) ndarray of bool
        The bar's pixels.
    """
    components, _ = ndimage.label((ink > _INK_THRESHOLD) & ~bar_mask, np.ones((3, 3)))
    boxes = np.array([_to_box(slices) for slices in ndimage.find_objects(components)]).reshape(-1, 2, 2)
    heights = boxes[:, 1, 0] - boxes[:, 0, 0]
    is_whole = (boxes[:, 0] > 0).all(axis=1) & (boxes[:, 1] < ink.shape).all(axis=1)
    bar_box = _to_box(ndimage.find_objects(bar_mask.astype(np.int8))[0])
    distances = np.hypot(*_compute_gaps(boxes, bar_box).T)
    is_glyph = is_whole & (heights >= _MIN_GLYPH_HEIGHT) & (distances < _MAX_BAR_DISTANCE * heights)
    if not is_glyph.any():
        return None
    is_member = np.arange(len(boxes)) == np.where(is_glyph, distances, np.inf).argmin()
    while True:
        box = np.array([boxes[is_member, 0].min(axis=0), boxes[is_member, 1].max(axis=0)])
        height = box[1, 0] - box[0, 0]
        row_gaps, column_gaps = _compute_gaps(boxes, box).T
        is_adjacent = is_whole & (row_gaps == 0) & (column_gaps < _MAX_GLYPH_GAP * height)
        if not (is_adjacent & ~is_member).any():
            break
        is_member |= is_adjacent
    mask = ndimage.binary_dilation(np.isin(components, np.flatnonzero(is_member) + 1), np.ones((3, 3)), 2)
    text = (np.maximum(ink, 0) * mask)[ndimage.find_objects(mask.astype(np.int8))[0]]
    text = np.minimum(text / np.quantile(text[text > _INK_THRESHOLD], 0.9), 1)
    limits = [
        find_half_maximum_limits(np.minimum(text.max(axis=axis), 2 * _INK_THRESHOLD)) for axis in (1, 0)
    ]
    return Label(text, np.transpose(limits))


def compute_label_difference(first: Label, second: Label) -> float:
    """Return the largest local difference between two labels; below 1 they show the same text.

    One changed stroke, as between 3 and 8, is a small part of a label, so a correlation would miss it.
    `second` may be upside down.
    """
    aspects = [label.size[1] / label.size[0] for label in (first, second)]
    if abs(np.log(aspects[0] / aspects[1])) > _MAX_ASPECT_DIFFERENCE + 1 / min(first.size[0], second.size[0]):
        return np.inf
    width = max(round(aspects[0] * _NORMALISED_HEIGHT), 1)
    expected = first.resample(width)
    differences = []
    for shift in ((row, column) for row in _ALIGNMENT_SHIFTS for column in _ALIGNMENT_SHIFTS):
        observed = second.resample(width, shift)
        differences += [np.abs(expected - image).max() for image in (observed, observed[::-1, ::-1])]
    return float(min(differences)) / _MAX_INK_DIFFERENCE


def find_half_maximum_limits(profile: Array) -> tuple[float, float]:
    """Return the sub-sample positions at which `profile` first and last has half of its maximum."""
    excess = np.pad(profile, 1) - profile.max() / 2
    first, last = np.flatnonzero(excess > 0)[[0, -1]]
    start = first - excess[first] / (excess[first] - excess[first - 1])
    stop = last + excess[last] / (excess[last] - excess[last + 1])
    return float(start - 1), float(stop - 1)


def _to_box(slices: tuple[slice, ...]) -> Array:
    return np.array([[part.start for part in slices], [part.stop for part in slices]])


def _compute_gaps(boxes: Array, box: Array) -> Array:
    """Return the (n, 2) row and column gaps between (n, 2, 2) `boxes` and `box`; 0 where they overlap."""
    gaps: Array = np.maximum(np.maximum(boxes[:, 0] - box[1], box[0] - boxes[:, 1]), 0)
    return gaps
