"""Sets of detection windows, and the sizes and angles at which an image is searched."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

Orientations = tuple[tuple[float, bool], ...]
"""Pairs of an angle in degrees and whether the window is mirrored."""

ANGLE_STEP = 15.0
"""The spacing of searched angles, in degrees."""

_FIELD_COUNT = 7
_ROW, _COLUMN, _SIZE, _ANGLE, _MIRRORED, _COMPONENT_INDEX, _SCORE = range(_FIELD_COUNT)

# Two windows lie on the same object if the distance of their centres, as a fraction of their size, and
# the ratio of their sizes are below these.
_SAME_OBJECT_MAX_DISTANCE = 0.28
_SAME_OBJECT_MAX_SIZE_RATIO = 1.5
# Two windows of one component and mirror state are duplicates if that distance, and the sum of their log
# size ratio and their angle difference in radians, are below these.
_DUPLICATE_MAX_DISTANCE = 0.07
_DUPLICATE_MAX_POSE_DIFFERENCE = 0.28


@dataclass(frozen=True, eq=False)
class SearchRange:
    """The poses that one mixture component searches, both mirrored and unmirrored.

    Attributes
    ----------
    min_size, max_size : float
        Object lengths in pixels.
    angles : (angle_count,) ndarray
        In degrees.
    allows_mirroring : bool
        Whether mirrored windows are searched too.
    """

    min_size: float
    max_size: float
    angles: Array
    allows_mirroring: bool = True

    @property
    def orientations(self) -> Orientations:
        """The (angle, mirrored) pairs to search."""
        mirror_states = (False, True) if self.allows_mirroring else (False,)
        return tuple((angle, mirrored) for mirrored in mirror_states for angle in self.angles.tolist())


@dataclass(frozen=True, eq=False)
class Windows:
    """Detection windows: each has a pose, a mixture component and a score.

    Attributes
    ----------
    table : (window_count, 7) ndarray
        Rows of (row, column, size, angle, mirrored, component index, score). Read it through the
        properties.
    """

    table: Array

    @classmethod
    def from_poses(cls, poses: Sequence[Pose], component_indices: int | Array) -> "Windows":
        """Return windows with a score of 0, for one component index or one for each pose."""
        rows = [(pose.row, pose.column, pose.size, pose.angle, pose.mirrored, 0, 0) for pose in poses]
        table = np.array(rows, float).reshape(-1, _FIELD_COUNT)
        table[:, _COMPONENT_INDEX] = component_indices
        return cls(table)

    @classmethod
    def from_arrays(
        cls,
        centres: Array,
        size: float,
        angles: Array,
        mirrored: Array,
        component_index: int,
        scores: float | Array = 0.0,
    ) -> "Windows":
        """Return windows of one size and component.

        Parameters
        ----------
        centres : (window_count, 2) ndarray
            (row, column) in pixels.
        size : float
            In pixels.
        angles : (window_count,) ndarray
            In degrees.
        mirrored : (window_count,) ndarray
        component_index : int
        scores : float or (window_count,) ndarray
        """
        columns = np.broadcast_arrays(size, angles, mirrored, component_index, scores)
        return cls(np.column_stack([centres, *columns]))

    @classmethod
    def concatenate(cls, parts: Sequence["Windows"]) -> "Windows":
        """Return all the windows of `parts`, which may be empty."""
        return cls(np.concatenate([np.empty((0, _FIELD_COUNT)), *(part.table for part in parts)]))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Array | slice) -> "Windows":
        return Windows(self.table[index])

    @property
    def poses(self) -> list[Pose]:
        """Each window's pose."""
        return [
            Pose(row, column, size, angle, bool(mirrored))
            for row, column, size, angle, mirrored in self.table[:, : _MIRRORED + 1].tolist()
        ]

    @property
    def centres(self) -> Array:
        """(window_count, 2) centres as (row, column), in pixels."""
        return self.table[:, : _COLUMN + 1]

    @property
    def sizes(self) -> Array:
        """(window_count,) object lengths in pixels."""
        return self.table[:, _SIZE]

    @property
    def angles(self) -> Array:
        """(window_count,) angles in degrees."""
        return self.table[:, _ANGLE]

    @property
    def mirrored(self) -> Array:
        """(window_count,) booleans."""
        return self.table[:, _MIRRORED] > 0

    @property
    def component_indices(self) -> Array:
        """(window_count,) indices of mixture components."""
        return self.table[:, _COMPONENT_INDEX].astype(int)

    @property
    def scores(self) -> Array:
        """(window_count,) scores of the last stage that evaluated the windows."""
        return self.table[:, _SCORE]

    def with_centres(self, centres: Array) -> "Windows":
        """Return a copy with these (window_count, 2) centres."""
        table = self.table.copy()
        table[:, : _COLUMN + 1] = centres
        return Windows(table)

    def with_scores(self, scores: Array) -> "Windows":
        """Return a copy with these (window_count,) scores."""
        table = self.table.copy()
        table[:, _SCORE] = scores
        return Windows(table)

    def transform_points(self, points: Array) -> Array:
        """Map (point_count, 2) template points to (window_count, point_count, 2) image points."""
        rows, columns = self.centres.T[..., None]
        factors = self.sizes[:, None] * np.exp(1j * np.radians(self.angles[:, None]))
        offsets = factors * (points[:, 0] + 1j * points[:, 1])
        column_signs = np.where(self.mirrored[:, None], -1, 1)
        return np.stack([rows + offsets.real, columns + column_signs * offsets.imag], axis=-1)

    def select_top(self, count: int, max_per_object: int, keep_score: float = np.inf) -> Array:
        """Select the highest-scoring windows, skipping near duplicates of a better one.

        Parameters
        ----------
        count : int
            The number of windows to select.
        max_per_object : int
            The maximum number of selected windows that lie on one object.
        keep_score : float
            Windows that score above this are selected beyond `count`.

        Returns
        -------
        ndarray of int
            Window indices, in descending order of score.
        """
        order = np.argsort(-self.scores, kind="stable")
        selected = np.empty(len(order), np.int64)
        sorted_table = np.ascontiguousarray(self.table[order])
        selected_count = _select_greedily(sorted_table, count, max_per_object, float(keep_score), selected)
        return order[selected[:selected_count]]


@kernel
def _select_greedily(table: Array, count: int, max_per_object: int, keep_score: float, out: Array) -> int:
    """Write the selected row indices of a table sorted by score to `out`, and return their number."""
    selected_count = 0
    for index in range(len(table)):
        window = table[index]
        if selected_count >= count and not window[_SCORE] > keep_score:
            break
        neighbour_count = 0
        for i in range(selected_count):
            other = table[out[i]]
            squared_pixels = (window[_ROW] - other[_ROW]) ** 2 + (window[_COLUMN] - other[_COLUMN]) ** 2
            squared_distance = squared_pixels / (window[_SIZE] * other[_SIZE])
            if squared_distance > _SAME_OBJECT_MAX_DISTANCE**2:
                continue
            size_ratio = max(window[_SIZE] / other[_SIZE], other[_SIZE] / window[_SIZE])
            angle_difference = abs((window[_ANGLE] - other[_ANGLE] + 180) % 360 - 180)
            if (
                window[_MIRRORED] == other[_MIRRORED]
                and window[_COMPONENT_INDEX] == other[_COMPONENT_INDEX]
                and squared_distance < _DUPLICATE_MAX_DISTANCE**2
                and np.log(size_ratio) + np.radians(angle_difference) < _DUPLICATE_MAX_POSE_DIFFERENCE
            ):
                neighbour_count = max_per_object
            neighbour_count += size_ratio < _SAME_OBJECT_MAX_SIZE_RATIO
        if neighbour_count < max_per_object:
            out[selected_count] = index
            selected_count += 1
    return selected_count
