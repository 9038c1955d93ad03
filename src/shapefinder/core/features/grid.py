"""The detection window: a grid of square cells in template coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.extractors import list_extractors
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

_CELL_SIZE_PIXELS = 4
_MAX_CELLS_PER_AXIS = 100
_MIN_CELL_SIZE, _MAX_CELL_SIZE = 1e-3, 1e3
_MIN_ROWS = 3


@dataclass(frozen=True)
class Grid:
    """A window of square cells.

    Attributes
    ----------
    rows, columns : int
        The number of cells along each axis.
    cell_size : float
        The width of a cell, in template units.
    row, column : float
        The window's centre, in template coordinates.
    """

    rows: int
    columns: int
    cell_size: float
    row: float = 0.0
    column: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.rows <= _MAX_CELLS_PER_AXIS and 0 < self.columns <= _MAX_CELLS_PER_AXIS):
            raise ShapefinderError(
                f"the window has {self.rows} x {self.columns} cells; "
                f"expected 1 to {_MAX_CELLS_PER_AXIS} along each axis"
            )
        if not _MIN_CELL_SIZE < self.cell_size < _MAX_CELL_SIZE:
            raise ShapefinderError(
                f"the window's cell_size is {self.cell_size}; "
                f"expected between {_MIN_CELL_SIZE:g} and {_MAX_CELL_SIZE:g}"
            )

    @classmethod
    def from_box(
        cls, box: Box, cell_count: int, max_length: int, multiples: tuple[int, int] = (1, 1)
    ) -> "Grid":
        """Create the grid that covers a box with a margin of half a cell.

        Parameters
        ----------
        box : Box
            In template coordinates.
        cell_count : int
            The approximate number of cells within the box.
        max_length : int
            The maximum number of cells along the box, before the margin and rounding.
        multiples : (int, int)
            `rows` and `columns` are rounded to multiples of these.

        Returns
        -------
        Grid
            With at least 3 rows if ``multiples[0]`` is 1.
        """
        top, left, bottom, right = box
        extent = np.array([bottom - top, right - left])
        cell_size = max(np.sqrt(extent.prod() / cell_count), extent.max() / max_length)
        block_counts = np.maximum(np.round((extent / cell_size + 1) / multiples), 1)
        rows, columns = (block_counts * multiples).astype(int).tolist()
        if multiples[0] == 1:
            rows = max(rows, _MIN_ROWS)
        return cls(rows, columns, float(cell_size), (top + bottom) / 2, (left + right) / 2)

    def pad(self, margin: int) -> "Grid":
        """Return the grid with `margin` more cells on each edge."""
        return Grid(self.rows + 2 * margin, self.columns + 2 * margin, self.cell_size, self.row, self.column)

    @property
    def corner(self) -> Array:
        """The (2,) top left corner, in template coordinates."""
        return np.array(
            [self.row - self.rows * self.cell_size / 2, self.column - self.columns * self.cell_size / 2]
        )

    def to_template(self, points: Array) -> Array:
        """Map (..., 2) points, given in cells from `corner`, to template coordinates."""
        return self.corner + points * self.cell_size

    def extract_features(self, features: FeaturePyramid, poses: Sequence[Pose]) -> Array:
        """Return the (n, rows, columns, channel_count) cells of the window in each of n poses."""
        centre = np.array([self.row, self.column])
        centred_poses = [
            Pose.from_centre(pose.to_image(centre), pose.size, pose.angle, pose.mirrored) for pose in poses
        ]
        return extract_cell_block(
            features, centred_poses, np.array([self.rows, self.columns]), self.cell_size
        )


def extract_cell_block(
    features: FeaturePyramid, poses: Sequence[Pose], cell_counts: Array, cell_size: float
) -> Array:
    """Compute a block of cells centred on each pose.

    Parameters
    ----------
    features : FeaturePyramid
    poses : sequence of Pose
        The n blocks' poses.
    cell_counts : (2,) ndarray of int
        The rows and columns of cells.
    cell_size : float
        The width of a cell, in template units.

    Returns
    -------
    (n, rows, columns, channel_count) ndarray of float32
    """
    step, shape = cell_size / _CELL_SIZE_PIXELS, cell_counts * _CELL_SIZE_PIXELS + 2
    crop_to_template = np.array(
        [[step, 0, -step * (shape[0] - 1) / 2], [0, step, -step * (shape[1] - 1) / 2], [0, 0, 1]]
    )
    matrices = np.array([pose.matrix for pose in poses]) @ crop_to_template
    sizes = np.array([pose.size for pose in poses])
    blocks = [
        extractor.extract_cells(features, matrices, tuple(shape.tolist()), _CELL_SIZE_PIXELS, sizes)
        for extractor in list_extractors(features.part_maps is not None)
    ]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)
