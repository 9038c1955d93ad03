"""Removal of body arching: a model of the posture change, then Burnaby's orthogonal projection.

The method is that of Valentin, Penin, Chanut, Sévigny and Rohlf (2008), Journal of Fish Biology 73, 623-638.
"""

from collections.abc import Sequence

import numpy as np

from shapefinder.analysis.statistics.ordination import compute_principal_components
from shapefinder.core.morphometrics.procrustes import is_reflected, to_complex, to_points
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError


def simulate_arching_vector(mean_shape: Array) -> Array:
    """Return the unit direction in which `mean_shape` changes when its long axis bends into a circular arc.

    Cross-sections stay perpendicular to the axis, as in a beam.

    Parameters
    ----------
    mean_shape : ndarray, shape (point_count, 2)
        Centred (row, column) points whose long axis is horizontal.

    Returns
    -------
    ndarray, shape (point_count, 2)
    """
    rows, columns = mean_shape.T
    return _normalize_in_tangent_space(np.stack([columns**2 / 2, -rows * columns], axis=1), mean_shape)


def estimate_arching_vector(mean_shape: Array, series: Sequence[Array]) -> Array:
    """Return the unit mean of the first principal components of fish that were digitised in several postures.

    Parameters
    ----------
    mean_shape : ndarray, shape (point_count, 2)
        The study's centred mean shape, on which the postures are aligned.
    series : sequence of ndarray, shape (posture_count, point_count, 2)
        The postures of each fish, in any position, size and facing.

    Returns
    -------
    ndarray, shape (point_count, 2)
    """
    pole = to_complex(mean_shape)
    vectors = []
    for postures in series:
        if postures.shape[1:] != mean_shape.shape:
            raise ShapefinderError(f"the arching series has {postures.shape[1]} points; expected {len(pole)}")
        shapes = to_complex(postures - postures.mean(axis=1, keepdims=True))
        shapes = np.where(is_reflected(pole, shapes)[:, None], shapes.conj(), shapes)
        rotations = np.exp(-1j * np.angle(shapes @ pole.conj()))
        shapes *= (rotations / np.linalg.norm(shapes, axis=1))[:, None]
        if len(shapes) > 1:
            vectors += list(compute_principal_components(to_points(shapes)).axes[:1])
    if not vectors:
        raise ShapefinderError("the arching series has no individual with at least 2 different postures")
    total = np.sum([vector if np.vdot(vector, vectors[0]) >= 0 else -vector for vector in vectors], axis=0)
    return _normalize_in_tangent_space(total, mean_shape)


def project_out(shapes: Array, vector: Array) -> Array:
    """Remove from (n, k, 2) `shapes` their variation along the (k, 2) unit `vector`, and keep their mean."""
    scores = np.tensordot(shapes - shapes.mean(axis=0), vector, axes=2)
    corrected: Array = shapes - np.multiply.outer(scores, vector)
    return corrected


def _normalize_in_tangent_space(displacements: Array, mean_shape: Array) -> Array:
    """Remove translation, rotation and scaling from (k, 2) `displacements`, and scale them to unit norm."""
    pole = to_complex(mean_shape) / np.linalg.norm(mean_shape)
    vector = to_complex(displacements - displacements.mean(axis=0))
    vector -= np.vdot(pole, vector) * pole
    return to_points(vector / np.linalg.norm(vector))
