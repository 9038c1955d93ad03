"""Searching a photo for the poses at which it resembles one example, by gradient cells or by tokens."""

from collections.abc import Sequence
from itertools import product
from math import sqrt

import numpy as np

from shapefinder.core.features.backbone import PATCH_SIZE, Backbone, upsample_maps
from shapefinder.core.features.feature_pyramid import FeaturePyramid, build_roi_pyramid
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.geometry.overlap import compute_padded_hull, compute_polygon_overlap
from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.models.part_classifier import TokenLayout, extract_image_tokens
from shapefinder.core.models.proposal_filter import THRESHOLD_CHANNELS, ProposalFilter, apply_proposal_filters
from shapefinder.core.models.token_localizer import (
    extract_aligned_tokens,
    list_token_centres,
    sample_neighbourhoods,
)
from shapefinder.core.models.windows import ANGLE_STEP, SearchRange, Windows
from shapefinder.core.runtime.arrays import Array

Match = tuple[float, Pose]
"""A similarity to the example, and the pose at which it was measured."""

# Lengths from the example's divided by this factor to the example's times it are searched.
_SIZE_FACTOR = 1.7
_SCALES_PER_OCTAVE = 4
_ANGLES = np.arange(-180, 180, ANGLE_STEP)
# Photos of one study are mostly alike, so a large rotation loses this fraction of its similarity.
_ROTATION_PENALTY = 0.12
_PENALTY_SATURATION_DEGREES = 60
# A match is excluded if a known specimen covers this fraction of it, or it covers as much of one.
_MAX_COVERAGE = 0.4
_MARGIN = 0.06  # In object lengths.
# Two matches are duplicates within this many object lengths and degrees.
_DUPLICATE_DISTANCE = 0.15
_DUPLICATE_ANGLE = 50
_CELL_COUNT = 160
_MAX_CELLS_PER_AXIS = 24
_RESCORED_COUNT = 150
_MAX_RESCORED_PER_OBJECT = 25
_REFERENCE_LENGTH = 128
_CROP_TOKEN_COUNT = 256
_CROP_MARGIN = 0.12
_IMAGE_TOKEN_COUNT_RANGE = (300, 1000)
_VOTING_TOKEN_COUNT = 48
_UPSAMPLING = 3
_EPSILON = 1e-9


def normalise_vectors(vectors: Array) -> Array:
    """Scale `vectors` to unit length along the last axis."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _EPSILON)


class GradientTemplate:
    """An example's gradient cells.

    Parameters
    ----------
    image : InputImage
    pose : Pose
        The example's pose in `image`.
    template : (n, 2) ndarray
        The example's points in the coordinates of `pose`.
    """

    def __init__(self, image: InputImage, pose: Pose, template: Array) -> None:
        self._pose, self._template = pose, template
        top, left, bottom, right = compute_bounding_box(template)
        box = top - _MARGIN, left - _MARGIN, bottom + _MARGIN, right + _MARGIN
        grid = Grid.from_box(box, _CELL_COUNT, _MAX_CELLS_PER_AXIS)
        features = build_roi_pyramid(image, pose.to_image(template), pose.size, _REFERENCE_LENGTH)
        weights = _describe_windows(grid, features, [pose]).reshape(grid.rows, grid.columns, -1)
        self._filter = ProposalFilter(grid, weights, 0.0, np.full(len(THRESHOLD_CHANNELS), -np.inf))

    def search(self, image: InputImage, occupied: Sequence[Array], count: int) -> list[Match]:
        """Return up to `count` matches in `image`, best first, outside the polygons `occupied`."""
        size = self._pose.size
        features = FeaturePyramid(
            image.build_pyramid(size / _SIZE_FACTOR / _REFERENCE_LENGTH), _REFERENCE_LENGTH
        )
        search_range = SearchRange(size / _SIZE_FACTOR, size * _SIZE_FACTOR, self._pose.angle + _ANGLES)
        windows = apply_proposal_filters([self._filter], [search_range], features, _SCALES_PER_OCTAVE)
        windows = windows[windows.select_top(_RESCORED_COUNT * (1 + len(occupied)), _MAX_RESCORED_PER_OBJECT)]
        if not len(windows):
            return []
        # A plain correlation favours clutter, which the cosine does not.
        scores = _describe_windows(self._filter.grid, features, windows.poses) @ self._filter.weights.ravel()
        return _select_matches(windows.with_scores(scores), self._pose, self._template, occupied, count)


class TokenTemplate:
    """An example's tokens. The other parameters are those of `GradientTemplate`."""

    def __init__(self, backbone: Backbone, image: InputImage, pose: Pose, template: Array) -> None:
        self._backbone, self._pose, self._template = backbone, pose, template
        low, high = template.min(axis=0) - _CROP_MARGIN, template.max(axis=0) + _CROP_MARGIN
        cell_size = sqrt((high - low).prod() / _CROP_TOKEN_COUNT)
        rows, columns = np.ceil((high - low) / cell_size).astype(int).tolist()
        self._grid = Grid(rows, columns, cell_size, *((low + high) / 2).tolist())
        tokens = extract_aligned_tokens(backbone, image, self._grid, pose)
        # What all tokens have in common does not locate anything.
        self._mean = tokens.mean(axis=(0, 1))
        self._tokens = normalise_vectors(tokens - self._mean)

    def search(self, image: InputImage, occupied: Sequence[Array], count: int) -> list[Match]:
        """Return up to `count` matches in `image`, best first, outside the polygons `occupied`."""
        grid, image_shape = self._grid, (image.pixels.shape[0], image.pixels.shape[1])
        token_count = np.prod(image_shape) / (self._pose.size * grid.cell_size) ** 2
        layout = TokenLayout(int(np.clip(token_count, *_IMAGE_TOKEN_COUNT_RANGE)), max(image_shape))
        matrix, shape = layout.place(image_shape)
        step = matrix[0, 0]
        tokens = extract_image_tokens(self._backbone, image.build_pyramid(step / PATCH_SIZE), matrix, shape)

        # Tokens change little under rotation and scaling, so one pass serves every pose.
        positions = grid.to_template(list_token_centres(grid))
        nearest_distances = np.linalg.norm(positions[:, None] - self._template, axis=-1).min(axis=1)
        inner = np.argsort(nearest_distances)[: len(positions) // 2]
        voters = np.sort(inner)[:: max(len(inner) // _VOTING_TOKEN_COUNT, 1)]
        similarities = (
            normalise_vectors(tokens - self._mean) @ self._tokens.reshape(len(positions), -1)[voters].T
        )
        similarities = np.pad(similarities, ((1, 1), (1, 1), (0, 0)))
        cells = np.indices(shape).reshape(2, -1).T
        size_count = round(2 * np.log2(_SIZE_FACTOR) * _SCALES_PER_OCTAVE) + 1
        sizes = self._pose.size * np.geomspace(1 / _SIZE_FACTOR, _SIZE_FACTOR, size_count)
        parts = []
        for size, angle, mirrored in product(sizes, self._pose.angle + _ANGLES, (False, True)):
            offsets = np.round(Pose(0, 0, size / step, angle, mirrored).to_image(positions[voters])).astype(
                int
            )
            rows, columns = (
                np.clip(cells[:, axis, None] + offsets[:, axis], -1, shape[axis]) + 1 for axis in (0, 1)
            )
            scores = similarities[rows, columns, np.arange(len(voters))].mean(axis=1)
            parts.append(
                Windows.from_arrays(cells * step + matrix[:, 2], size, angle, np.array(mirrored), 0, scores)
            )
        return _select_matches(Windows.concatenate(parts), self._pose, self._template, occupied, count)

    def compare(self, image: InputImage, pose: Pose) -> tuple[float, Array, Array]:
        """Compare the crop at `pose` with the example's.

        Returns
        -------
        score : float
            The mean cosine between corresponding tokens.
        positions : (m, 2) ndarray
            Positions in the crop, in template coordinates.
        similarities : (n, m) ndarray
            The mean cosine between the tokens around each of the example's points and around each position.
        """
        grid = self._grid
        tokens = normalise_vectors(extract_aligned_tokens(self._backbone, image, grid, pose) - self._mean)
        queries = normalise_vectors(
            sample_neighbourhoods(self._tokens, (self._template - grid.corner) / grid.cell_size)
        )
        keys = normalise_vectors(sample_neighbourhoods(tokens, list_token_centres(grid)))
        maps = upsample_maps((queries @ keys.T).reshape(-1, grid.rows, grid.columns), _UPSAMPLING)
        positions = grid.to_template(list_token_centres(grid, _UPSAMPLING))
        score = float((tokens * self._tokens).sum(axis=-1).mean())
        return score, positions, maps.reshape(len(maps), -1)


def _describe_windows(grid: Grid, features: FeaturePyramid, poses: Sequence[Pose]) -> Array:
    """Return a unit vector for each pose: its cells, less the mean of each channel."""
    cells = grid.extract_features(features, poses)
    return normalise_vectors((cells - cells.mean(axis=(1, 2), keepdims=True)).reshape(len(poses), -1))


def _select_matches(
    windows: Windows, example_pose: Pose, template: Array, occupied: Sequence[Array], count: int
) -> list[Match]:
    """Return the best windows outside `occupied`. No two have the same position and orientation."""
    rotations = abs(compute_angle_difference(example_pose.angle, windows.angles))
    penalties = _ROTATION_PENALTY * np.minimum(rotations / _PENALTY_SATURATION_DEGREES, 1) ** 2
    scores, hull = windows.scores * (1 - penalties), compute_padded_hull(template)
    matches: list[Match] = []
    while len(matches) < count and scores.max() > 0:
        index = scores.argmax()
        (pose,) = windows[index : index + 1].poses
        distances = np.linalg.norm(windows.centres - windows.centres[index], axis=1) / pose.size
        is_duplicate = (
            (distances < _DUPLICATE_DISTANCE)
            & (abs(compute_angle_difference(pose.angle, windows.angles)) < _DUPLICATE_ANGLE)
            & (windows.mirrored == pose.mirrored)
        )
        coverages = [max(compute_polygon_overlap(pose.to_image(hull), region)[1:]) for region in occupied]
        if max(coverages, default=0) < _MAX_COVERAGE:
            matches.append((float(scores[index]), pose))
        scores[is_duplicate] = 0
    return matches
