"""An individual animal's appearance: a small aligned patch, matched by weighted correlation.

It locates the animal between frames, and holds it where the detector, which knows only the examples, fails.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft2, rfft2
from scipy.ndimage import maximum_filter

from shapefinder.core.features.convolution import apply_box_blur
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.inference.tracking.motion import Prediction
from shapefinder.core.runtime.arrays import Array

PATCH_RESOLUTION = 24
"""The number of patch pixels in an animal's length."""
# The side of a patch, in animal lengths.
_PATCH_EXTENT = 1.5
_PATCH_SIDE = round(_PATCH_EXTENT * PATCH_RESOLUTION)
# The residual, 1 - similarity, of a good match. It is also added to each residual, as noise would be.
_TYPICAL_RESIDUAL = 0.05
# Half the number of independent values in a patch.
_RESIDUAL_WEIGHT = 4.0
# A peak is the maximum of this many shifts along each axis.
_PEAK_WIDTH = 5
_MIN_PEAK_SIMILARITY = 0.5
# Two peaks are distinct from this distance in animal lengths, or from this rotation in degrees.
_MIN_PEAK_DISTANCE = 0.3
_MIN_PEAK_ROTATION = 90
_TIE_BREAK_WEIGHT = 8.0
# A snapshot is unchanged if no pixel differs by more than this many deviations of the noise. That limit is
# clipped to this range of fractions of the snapshot's contrast.
_MAX_NOISE_DEVIATIONS = 5.0
_CHANGE_LIMIT_RANGE = 0.06, 0.1
_DEVIATIONS_PER_MEDIAN = 1.48
# The weights cover the animal and a rim of background: its blurred mask, amplified and clipped to 1.
_MASK_BLUR_WIDTH = 5
_MASK_GAIN = 3
_EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class _SearchGrid:
    """The `side` of the searched crop in patch pixels, its `rotations` in degrees, and the `peak_count`."""

    side: int
    rotations: Array
    peak_count: int = 1


# These allow shifts of 0.58 lengths, of 1.9 lengths at half the resolution, and of 0.25 lengths.
_NEAR_GRID = _SearchGrid(64, np.arange(-36.0, 37, 12))
_FAR_GRID = _SearchGrid(64, np.arange(-180.0, 180, 18), peak_count=4)
_POLISHING_GRID = _SearchGrid(48, np.arange(-16.0, 17, 8))


class Peak(NamedTuple):
    """An unmirrored `pose` at which the `similarity` to an appearance is a local maximum."""

    pose: Pose
    similarity: float


def score_similarity(similarities: float | Array) -> Array:
    """Return the log-likelihood of similarities, as of Gaussian residuals of unknown variance.

    Animals of one clip look alike, so a better match than the typical one is no further evidence, and gets 0.
    """
    residuals = np.maximum(np.subtract(1, similarities), _TYPICAL_RESIDUAL)
    return -_RESIDUAL_WEIGHT * np.log((residuals / _TYPICAL_RESIDUAL + 1) / 2)


@dataclass(frozen=True, eq=False)
class Appearance:
    """A running mean of an animal's patches, which are centred on it and aligned with its heading.

    Attributes
    ----------
    patch : (side, side) ndarray
    weights : (side, side) ndarray
        They sum to 1.
    """

    patch: Array
    weights: Array

    @classmethod
    def from_pose(cls, pyramid: Pyramid, pose: Pose, footprint: Array) -> "Appearance":
        """Return the appearance at the unmirrored `pose` of the animal in the (n, 2) polygon `footprint`."""
        weights = _compute_mask(pose, footprint) + _EPSILON
        return cls(_extract_patches(pyramid, [pose], _PATCH_SIDE)[0], weights / weights.sum())

    def blend(self, other: "Appearance", gain: float) -> "Appearance":
        """Return the weighted mean of two appearances, in which `other` has the weight `gain`."""
        return Appearance(
            self.patch + gain * (other.patch - self.patch),
            self.weights + gain * (other.weights - self.weights),
        )

    def compare_patches(self, patches: Array) -> Array:
        """Return the similarity of each of (..., side, side) `patches` to this appearance.

        It is twice the weighted covariance over the sum of the variances. Unlike a correlation, it is 1 only
        at equal contrast, so that faint background does not match.
        """
        kernel, variance = self._compute_kernel()
        means = (patches * self.weights).sum(axis=(-2, -1), keepdims=True)
        variances = ((patches - means) ** 2 * self.weights).sum(axis=(-2, -1))
        return 2 * (patches * kernel).sum(axis=(-2, -1)) / (variances + variance)

    def compare_poses(self, pyramid: Pyramid, poses: Sequence[Pose]) -> Array:
        """Return the similarity of the image at each of the unmirrored `poses`, from -1 to 1."""
        return self.compare_patches(_extract_patches(pyramid, poses, _PATCH_SIDE))

    def match_near(self, pyramid: Pyramid, prediction: Prediction, can_rotate: bool) -> list[Peak]:
        """Return the most probable peak within about half a length of the prediction, if there is one."""
        return self._find_peaks(pyramid, prediction, _NEAR_GRID, can_rotate)

    def match_far(self, pyramid: Pyramid, prediction: Prediction, can_rotate: bool) -> Iterator[Peak]:
        """Yield the peaks of any heading within about two lengths of the prediction, most probable first."""
        halves = (array.reshape(_PATCH_SIDE // 2, 2, -1, 2) for array in (self.patch / 4, self.weights))
        coarse = Appearance(*(array.sum(axis=(1, 3)) for array in halves))
        for pose, _ in coarse._find_peaks(pyramid, prediction, _FAR_GRID, can_rotate):
            moved = replace(prediction, pose=pose, anchor=prediction.locate_anchor(pose))
            yield from self._find_peaks(pyramid, moved, _POLISHING_GRID, can_rotate)

    def compute_covered_fraction(self, pose: Pose, footprint: Array) -> float:
        """Return the fraction of the contrast of an animal at `pose` that lies in the polygon `footprint`."""
        energy = self.weights * (self.patch - np.median(self.patch)) ** 2
        return float((energy * _compute_mask(pose, footprint)).sum() / (energy.sum() + _EPSILON))

    def _find_peaks(
        self, pyramid: Pyramid, prediction: Prediction, grid: _SearchGrid, can_rotate: bool
    ) -> list[Peak]:
        """Return the peaks within the grid around the prediction, most probable first."""
        centre, rotations = prediction.pose, grid.rotations if can_rotate else np.zeros(1)
        resolution = len(self.patch) / _PATCH_EXTENT
        poses = [prediction.rotate_pose(rotation) for rotation in rotations.tolist()]
        similarities = self._compare_shifts(_extract_patches(pyramid, poses, grid.side, resolution))
        shifts = (np.arange(similarities.shape[1]) - (grid.side - len(self.patch)) / 2) / resolution
        # The motion model only ranks the peaks, or it would pull a match along an elongated body.
        is_peak = similarities == maximum_filter(similarities, (1, _PEAK_WIDTH, _PEAK_WIDTH))
        is_peak &= similarities >= _MIN_PEAK_SIMILARITY
        is_peak[:, [0, -1]] = is_peak[:, :, [0, -1]] = False
        indices = np.argwhere(is_peak)
        distances = np.hypot(shifts[indices[:, 1]], shifts[indices[:, 2]])
        scores = prediction.score_offsets(distances, rotations[indices[:, 0]])
        # The similarity itself decides between matches that `score_similarity` does not tell apart.
        scores += score_similarity(similarities[is_peak]) + _TIE_BREAK_WEIGHT * similarities[is_peak]
        peaks: list[Peak] = []
        offsets: list[Array] = []
        for index in indices[np.argsort(-scores, kind="stable")].tolist():
            offset = poses[index[0]].matrix[:, :2] @ shifts[index[1:]] / centre.size
            angle = poses[index[0]].angle
            if all(
                np.hypot(*(offset - other)) > _MIN_PEAK_DISTANCE
                or abs(compute_angle_difference(peak.pose.angle, angle)) > _MIN_PEAK_ROTATION
                for peak, other in zip(peaks, offsets, strict=True)
            ):
                offsets.append(offset)
                rotation, row, column = (
                    np.interp(_interpolate_peak(similarities, index, axis), np.arange(len(values)), values)
                    for axis, values in enumerate([rotations, shifts, shifts])
                )
                rotated = prediction.rotate_pose(float(rotation))
                pose = Pose.from_centre(rotated.to_image(np.array([row, column])), centre.size, rotated.angle)
                peaks.append(Peak(pose, float(similarities[tuple(index)])))
            if len(peaks) == grid.peak_count:
                break
        return peaks

    def _compute_kernel(self) -> tuple[Array, float]:
        """Return the weighted deviations of the patch from its mean, and its variance."""
        deviations = self.patch - (self.patch * self.weights).sum()
        return deviations * self.weights, float((deviations**2 * self.weights).sum()) + _EPSILON

    def _compare_shifts(self, crops: Array) -> Array:
        """Return `compare_patches` of every patch within each of the (count, side, side) `crops`."""
        kernel, variance = self._compute_kernel()
        shape, shift_count = crops.shape[1:], crops.shape[1] - len(self.patch) + 1
        crops = crops - crops.mean()  # Keeps the single-precision variances accurate.
        kernel_spectrum, weight_spectrum = rfft2(np.array([kernel, self.weights], np.float32), shape).conj()
        spectra, square_spectra = rfft2(np.array([crops, crops**2]))
        products = [spectra * kernel_spectrum, spectra * weight_spectrum, square_spectra * weight_spectrum]
        covariances, means, squares = irfft2(np.array(products), shape)[..., :shift_count, :shift_count]
        return 2 * covariances / (np.maximum(squares - means**2, 0) + variance)


def take_snapshot(pyramid: Pyramid, pose: Pose) -> Array:
    """Return the patch at `pose`, at twice the resolution of an `Appearance`."""
    return _extract_patches(pyramid, [pose], 2 * _PATCH_SIDE, 2 * PATCH_RESOLUTION)[0]


def is_unchanged(snapshot: Array, later: Array) -> bool:
    """Return whether two snapshots at the same pose differ only by noise."""
    differences = abs(later - snapshot)
    limit = _MAX_NOISE_DEVIATIONS * _DEVIATIONS_PER_MEDIAN * np.median(differences)
    return bool(differences.max() <= np.clip(limit, *np.multiply(_CHANGE_LIMIT_RANGE, np.ptp(snapshot))))


def locate_contrast(pyramid: Pyramid, pose: Pose, footprint: Array) -> Array:
    """Return the (2,) centroid of the squared contrast within `footprint`, such as a larva's dark head."""
    (patch,) = _extract_patches(pyramid, [pose], _PATCH_SIDE)
    energy = _rasterize(pose, footprint) * (patch - np.median(patch)) ** 2 + _EPSILON**2
    offsets = (np.arange(_PATCH_SIDE) - (_PATCH_SIDE - 1) / 2) / PATCH_RESOLUTION
    return pose.to_image(np.array([energy.sum(axis=1), energy.sum(axis=0)]) @ offsets / energy.sum())


def sum_contrast(pyramid: Pyramid, pose: Pose, footprint: Array) -> float:
    """Return the absolute contrast in `footprint` and its rim, summed over the image's pixels."""
    (patch,) = _extract_patches(pyramid, [pose], _PATCH_SIDE)
    total = (_compute_mask(pose, footprint) * abs(patch - np.median(patch))).sum()
    return float(total) * (pose.size / PATCH_RESOLUTION) ** 2 + _EPSILON


def _rasterize(pose: Pose, footprint: Array) -> Array:
    """Return the (side, side) coverage of a polygon in the patch at `pose`."""
    polygon = pose.to_template(footprint) * PATCH_RESOLUTION + (_PATCH_SIDE - 1) / 2
    return compute_coverage(polygon, (_PATCH_SIDE, _PATCH_SIDE))


def _compute_mask(pose: Pose, footprint: Array) -> Array:
    """Return the (side, side) soft mask of a polygon and its rim, in the patch at `pose`."""
    return np.minimum(_MASK_GAIN * apply_box_blur(_rasterize(pose, footprint), _MASK_BLUR_WIDTH), 1)


def _extract_patches(
    pyramid: Pyramid, poses: Sequence[Pose], side: int, resolution: float = PATCH_RESOLUTION
) -> Array:
    """Return the (len(poses), side, side) brightness around `poses`, with `resolution` pixels in a length."""
    corner = (1 - side) / (2 * resolution)
    to_template = [[1 / resolution, 0, corner], [0, 1 / resolution, corner], [0, 0, 1]]
    return pyramid.warp(np.array([pose.matrix for pose in poses]) @ to_template, (side, side)).mean(axis=1)


def _interpolate_peak(values: Array, peak: list[int], axis: int) -> float:
    """Return the fractional index along `axis` of the vertex of a parabola through `peak`."""
    line, index = np.moveaxis(values, axis, -1)[(*peak[:axis], *peak[axis + 1 :])], peak[axis]
    if not 0 < index < len(line) - 1:
        return index
    before, centre, after = line[index - 1 : index + 2].tolist()
    offset: float = (after - before) / (2 * max(2 * centre - before - after, _EPSILON))
    return index + min(max(offset, -0.5), 0.5)
