"""Finding straight, solid bars in an image, and measuring them to a fraction of a pixel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from shapefinder.core.features.pyramid import MAX_LEVEL_VALUE, Pyramid, PyramidLevel
from shapefinder.core.inference.rulers.labels import Label, find_half_maximum_limits, find_label
from shapefinder.core.inference.rulers.sampling import (
    compute_border_distance,
    rotate_quarter_turn,
    sample_patches,
)
from shapefinder.core.runtime.arrays import Array

_MIN_LENGTH_PIXELS = 16
_MIN_ASPECT_RATIO = 3.0
_MAX_CANDIDATE_COUNT = 40
# The longest bar, in samples of the patch that it is measured on.
_MAX_LENGTH_SAMPLES = 600
_MARGIN_SAMPLES = 5
_MIN_CONTRAST = 0.15
# The shaft is the middle of the bar, without the fraction at each end that may have a cap.
_END_FRACTION = 0.12
# The standard deviation of the shaft's centre line and of its thickness: in samples plus in thicknesses.
_MAX_ROUGHNESS = (0.1, 0.04)
_MIN_CAP_RATIO = 1.5
# The surroundings that are searched for a label extend this many lengths plus thicknesses from the bar.
_LABEL_RADIUS = (0.8, 12.0)


@dataclass(frozen=True, eq=False)
class Bar:
    """A straight bar of constant thickness, which may have a cap at each end.

    Attributes
    ----------
    ends : (2, 2) ndarray
        The (row, column) of the two ends, or of the centres of the caps.
    thickness : float
        In pixels.
    has_caps : bool
    is_dark : bool
        Whether the bar is darker than its background.
    grey_levels : (float, float)
        The values of the background and of the bar, in [0, 1].
    label : Label or None
    label_height : float
        In pixels; 0 without a label.
    """

    ends: Array
    thickness: float
    has_caps: bool
    is_dark: bool
    grey_levels: tuple[float, float]
    label: Label | None
    label_height: float

    @property
    def length(self) -> float:
        """The distance between `ends` in pixels."""
        return float(np.linalg.norm(self.ends[1] - self.ends[0]))


def find_bars(pyramid: Pyramid, level: PyramidLevel, threshold: float, is_dark: bool) -> list[Bar]:
    """Measure the elongated connected components of `level` beyond `threshold`, a grey value in [0, 1]."""
    pixels = level.pixels[..., 0]
    limit = round(threshold * MAX_LEVEL_VALUE)
    candidates = _list_elongated_components(pixels < limit if is_dark else pixels > limit)
    most_solid = sorted(candidates, key=lambda candidate: -candidate[0])[:_MAX_CANDIDATE_COUNT]
    bars = (
        measure_bar(pyramid, level.to_image(ends), level.step * height, is_dark)
        for _, ends, height in most_solid
    )
    return [bar for bar in bars if bar is not None]


def _list_elongated_components(mask: Array) -> Iterator[tuple[float, Array, float]]:
    """Yield the point symmetry, the (2, 2) ends and the height of each elongated component of `mask`."""
    components, _ = ndimage.label(mask, np.ones((3, 3)))
    for number, slices in enumerate(ndimage.find_objects(components), 1):
        height, width = (part.stop - part.start for part in slices)
        if max(height, width) < _MIN_LENGTH_PIXELS:
            continue
        component = components[slices] == number
        area = np.count_nonzero(component)
        if area * _MIN_ASPECT_RATIO > height**2 + width**2:
            continue
        points = np.argwhere(component) + np.array([part.start for part in slices])
        axes = np.linalg.eigh(np.cov(points.T))[1].T
        offsets, positions = np.einsum("ij,nj->in", axes, points)
        if np.ptp(positions) < _MIN_ASPECT_RATIO * np.ptp(offsets):
            continue
        centre_line = (offsets.min() + offsets.max()) / 2 * axes[0]
        ends = centre_line + np.outer([positions.min(), positions.max()], axes[1])
        yield np.count_nonzero(component & component[::-1, ::-1]) / area, ends, np.ptp(offsets) + 1


def measure_bar(pyramid: Pyramid, ends: Array, height: float, is_dark: bool) -> Bar | None:
    """Measure the bar that fills an oriented rectangle.

    Parameters
    ----------
    pyramid : Pyramid
        From `build_grey_pyramid`.
    ends : (2, 2) ndarray
        The approximate ends of the rectangle's centre line.
    height : float
        The rectangle's approximate height in pixels.
    is_dark : bool
        Whether the bar is darker than its background.

    Returns
    -------
    Bar or None
        None unless the rectangle holds a straight, isolated bar that lies wholly in the image.
    """
    centre, length = ends.mean(axis=0), float(np.linalg.norm(ends[1] - ends[0]))
    step = max(min(length / _MAX_LENGTH_SAMPLES, height / 2), 1.0)
    along = (ends[1] - ends[0]) / length * step
    across = rotate_quarter_turn(along)
    radii = np.ceil(np.array([height, length]) / step / 2).astype(int) + _MARGIN_SAMPLES
    patch = sample_patches(pyramid, centre, across, along, tuple(radii))[0]
    background = float(np.median(patch[[0, 1, -2, -1]]))
    foreground = float(np.median(patch.min(axis=0) if is_dark else patch.max(axis=0)))
    if (background - foreground) * (1 if is_dark else -1) < _MIN_CONTRAST:
        return None
    ink = (patch - background) / (foreground - background)
    components, _ = ndimage.label(ink > 0.5, np.ones((3, 3)))
    mask = components == np.bincount(components[components > 0]).argmax()
    if mask[[0, -1]].any() or mask[:, [0, -1]].any():
        return None
    mask = ndimage.binary_dilation(mask, np.ones((3, 3)), 2)
    geometry = _measure_shaft(np.clip(ink, 0, 1) * mask)
    if geometry is None:
        return None
    patch_ends, thickness, has_caps = geometry
    ends = centre + (patch_ends - radii) @ np.array([across, along])
    if compute_border_distance(ends, pyramid.shape).min() < 1:
        return None

    margin = round(_LABEL_RADIUS[0] * length / step + _LABEL_RADIUS[1] * thickness)
    surroundings = sample_patches(pyramid, centre, across, along, tuple(radii + margin))[0]
    label = find_label((surroundings - background) / (foreground - background), np.pad(mask, margin))
    label_height = step * label.size[0] if label else 0.0
    return Bar(ends, step * thickness, has_caps, is_dark, (background, foreground), label, label_height)


def _measure_shaft(ink: Array) -> tuple[Array, float, bool] | None:
    """Return the ends and thickness of the horizontal bar in `ink`, and whether it has caps."""
    thicknesses = ink.sum(axis=0)
    start, stop = find_half_maximum_limits(ink.max(axis=0))
    end_width = max(_END_FRACTION * (stop - start), 2)
    shaft = np.arange(round(start + end_width), round(stop - end_width) + 1)
    if len(shaft) < _MIN_LENGTH_PIXELS / 2:
        return None
    thickness = float(np.median(thicknesses[shaft]))
    # Subdivision ticks are not part of the shaft.
    is_plain = thicknesses[shaft] < _MIN_CAP_RATIO * thickness
    shaft = shaft[is_plain]
    centres = (np.arange(len(ink))[:, None] * ink[:, shaft]).sum(axis=0) / thicknesses[shaft]
    line = np.polynomial.Polynomial.fit(shaft, centres, 1)
    roughness = max(np.std(centres - line(shaft)), np.std(thicknesses[shaft]))
    if roughness > _MAX_ROUGHNESS[0] + _MAX_ROUGHNESS[1] * thickness:
        return None
    columns = np.arange(len(thicknesses))
    excess = np.maximum(thicknesses - thickness, 0)
    caps = [excess * (columns < start + end_width), excess * (columns > stop - end_width)]
    has_cap = [cap.max() > (_MIN_CAP_RATIO - 1) * thickness for cap in caps]
    if has_cap[0] != has_cap[1]:
        return None
    if has_cap[0]:
        limits = np.array([np.mean(find_half_maximum_limits(cap)) for cap in caps])
    else:
        limits = np.array(find_half_maximum_limits(np.minimum(thicknesses, thickness)))
    return np.stack([line(limits), limits], axis=1), thickness, bool(has_cap[0])
