"""The structure of an And-Or tree, and the layout of its nodes' feature vectors.

Section numbers refer to Lin, Wang, Yang and Lai (2012).
"""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.features.contours.descriptor import DESCRIPTOR_SIZE
from shapefinder.core.features.contours.orientation_cells import ORIENTATION_BIN_COUNT
from shapefinder.core.features.extractors import count_cell_channels
from shapefinder.core.features.grid import Grid
from shapefinder.core.runtime.arrays import Array, check_range, check_shape
from shapefinder.core.runtime.errors import ShapefinderError

MAX_DISPLACEMENT = 2
"""In a new tree: the window's padding, and how far a block may move from its anchor, in cells."""

_MIN_PIECE_LENGTH = 3.0
# Contours alone match clutter at many angles, so the angle penalty is as little regularized as the bias.
_CONTOUR_TREE_ANGLE_WEIGHT = 5.0

# A leaf's feature vector starts with the contour descriptor. The other parts start at these offsets.
GEOMETRY_OFFSET = DESCRIPTOR_SIZE
"""The fragment's presence, length, strength, position (y, x) and squared position."""
DEFORMATION_OFFSET = GEOMETRY_OFFSET + 7
"""The block's negated deformation (dy, dx, dy², dx²)."""
CONSTANT_OFFSET = DEFORMATION_OFFSET + 4
DENSE_OFFSET = CONSTANT_OFFSET + 1
"""The block's dense cells."""

# The root's feature vector is the descriptor of all selected fragments, the pooled contours, the pooled
# cells, and two scalars: the angle penalty and the bias.
_ROOT_SCALAR_COUNT = 2


@dataclass(frozen=True, eq=False)
class TreeStructure:
    """The nodes of a tree. Each or-node is a movable block of cells.

    Attributes
    ----------
    grid : Grid
        The window's cells, including the padding.
    block_shape : (int, int)
        The rows and columns of each block, in cells.
    anchors : (node_count, 2) ndarray
        The rest position of each block's top left corner, in cells.
    leaf_mask : (node_count, max_leaves) ndarray of bool
        Which leaves exist.
    dense_cells, contour_weight, root_verification
        As in `Parameters`.
    max_displacement : int
        How far a block may move from its anchor along each axis, in cells.
    has_part_maps : bool
        Whether the dense cells include the backbone's part maps.
    geometry_weight, pooling_weight, pb_resolution
        As in `Parameters`.
    scores_pieces : bool
        Whether `piece_inference` applies: there are no dense cells, and a leaf selects a piece's direction.
        Otherwise a piece runs anticlockwise about the window's centre, so windows cannot share its score.
    min_piece_length : float
        With `scores_pieces`, the shortest piece that a leaf considers, in cells.
    angle_weight : float
        The scale of the angle penalty in the root's feature vector.
    """

    grid: Grid
    block_shape: tuple[int, int]
    anchors: Array
    leaf_mask: Array
    dense_cells: bool
    contour_weight: float
    root_verification: bool
    max_displacement: int = MAX_DISPLACEMENT
    has_part_maps: bool = False
    geometry_weight: float = 1.0
    pooling_weight: float = 0.0
    pb_resolution: int = 0
    scores_pieces: bool = False
    min_piece_length: float = _MIN_PIECE_LENGTH
    angle_weight: float = 1.0

    def __post_init__(self) -> None:
        grid_shape = self.grid.rows, self.grid.columns
        check_shape("anchors", self.anchors, (None, 2))
        check_shape("leaf_mask", self.leaf_mask, (len(self.anchors), None))
        check_range("block_shape", self.block_shape, 1)
        check_range("max_displacement", self.max_displacement, 0, max(grid_shape))
        check_range("min_piece_length", self.min_piece_length, 1)
        check_range("pb_resolution", self.pb_resolution, 0)
        if self.scores_pieces and self.dense_cells:
            raise ShapefinderError("scores_pieces must be false in a tree with dense_cells")
        max_anchor = np.subtract(grid_shape, self.block_shape)
        if not ((self.anchors >= 0) & (self.anchors <= max_anchor)).all():
            raise ShapefinderError(
                f"anchors must keep each block of {self.block_shape} cells inside the grid of {grid_shape}"
            )
        if self.leaf_mask.dtype != bool or not self.leaf_mask.any(axis=1).all():
            raise ShapefinderError("leaf_mask must be boolean, with at least one leaf for each or-node")

    @classmethod
    def from_grid(cls, window: Grid, parameters: Parameters) -> "TreeStructure":
        """Return the initial structure: `window` divided into equal blocks of one leaf (section 3.3)."""
        block_counts = parameters.block_rows, parameters.block_columns
        block_shape = window.rows // block_counts[0], window.columns // block_counts[1]
        anchors = MAX_DISPLACEMENT + np.array(list(np.ndindex(block_counts)), float) * block_shape
        return cls(
            grid=window.pad(MAX_DISPLACEMENT),
            block_shape=block_shape,
            anchors=anchors,
            leaf_mask=np.tile(np.arange(parameters.max_leaves) == 0, (len(anchors), 1)),
            dense_cells=parameters.dense_cells,
            contour_weight=parameters.contour_weight,
            root_verification=parameters.root_verification,
            geometry_weight=parameters.geometry_weight,
            pooling_weight=parameters.pooling_weight,
            pb_resolution=parameters.pb_resolution,
            scores_pieces=not parameters.dense_cells,
            angle_weight=1.0 if parameters.dense_cells else _CONTOUR_TREE_ANGLE_WEIGHT,
        )

    @property
    def channel_count(self) -> int:
        """The number of channels in a dense cell; 0 without dense cells."""
        return count_cell_channels(self.has_part_maps) if self.dense_cells else 0

    @property
    def placement_count(self) -> int:
        """The maximum number of positions that a block can take."""
        return (2 * self.max_displacement + 1) ** 2

    @property
    def leaf_size(self) -> int:
        """The length of a leaf's feature vector."""
        return DENSE_OFFSET + self.block_shape[0] * self.block_shape[1] * self.channel_count

    @property
    def root_cell_shape(self) -> tuple[int, int]:
        """The rows and columns of the root's cells, each of which pools 2x2 cells of the grid."""
        return (self.grid.rows // 2, self.grid.columns // 2) if self.root_verification else (0, 0)

    @property
    def pooled_contour_size(self) -> int:
        """The number of the root's features that are orientation histograms of the window's fragments."""
        if not (self.pooling_weight and self.root_verification):
            return 0
        return ORIENTATION_BIN_COUNT * (self.grid.rows - 1) * (self.grid.columns - 1)

    @property
    def root_size(self) -> int:
        """The length of the root's feature vector."""
        rows, columns = self.root_cell_shape
        return (
            DESCRIPTOR_SIZE
            + self.pooled_contour_size
            + rows * columns * self.channel_count
            + _ROOT_SCALAR_COUNT
        )
