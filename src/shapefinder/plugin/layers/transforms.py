"""Coordinate transforms between a frame's pixels and napari's world."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Layer

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.layers.frame import LayerFrame


def apply_affine(matrix: Array, points: Any) -> Array:
    """Return (..., 2) `points` transformed by the (3, 3) affine `matrix`."""
    transformed: Array = np.asarray(points, float) @ matrix[:2, :2].T + matrix[:2, 2]
    return transformed


def compute_frame_to_world(frame: FrameSource) -> Array:
    """Return the (3, 3) affine matrix from the upright pixels of `frame` to world coordinates.

    The world coordinates are in the units of the frame's layer. For a file the matrix is the identity.
    """
    if not isinstance(frame, LayerFrame):
        return np.eye(3)
    origin, next_row, next_column = (
        np.array(frame.layer.data_to_world((*frame.index, *point))[-2:]) for point in ((0, 0), (1, 0), (0, 1))
    )
    matrix = np.vstack([np.column_stack([next_row - origin, next_column - origin, origin]), [0, 0, 1]])
    return matrix if frame.upright_to_data is None else matrix @ frame.upright_to_data


def compute_unit_factors(layer: Layer, target_units: Sequence[Any] | None) -> Array:
    """Return the (2,) factors that convert the last two axes of `layer` to `target_units`.

    A factor is 1 where the units are incompatible, or `target_units` is None.
    """
    if target_units is None:
        return np.ones(2)
    factors = [
        (1 * unit).to(target).magnitude if unit.is_compatible_with(target) else 1
        for unit, target in zip(layer.units[-2:], target_units[-2:], strict=True)
    ]
    return np.array(factors, float)
