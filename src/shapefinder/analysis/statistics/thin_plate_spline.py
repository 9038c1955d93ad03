"""The 2D thin-plate spline: its bending energy and its deformation of the plane."""

import numpy as np

from shapefinder.core.runtime.arrays import Array


def compute_bending_energy_matrix(reference: Array) -> Array:
    """Return the (k, k) matrix B of the (k, 2) `reference`.

    The spline that maps `reference` to a (k, 2) target Y has a bending energy proportional to trace(Y' B Y).
    """
    return _invert_system(reference)[: len(reference), : len(reference)]


def warp_points(reference: Array, target: Array, points: Array) -> Array:
    """Map (n, 2) `points` by the spline that takes the (k, 2) `reference` to the (k, 2) `target`."""
    coefficients = _invert_system(reference)[:, : len(reference)] @ target
    warped: Array = _evaluate_basis(points, reference) @ coefficients
    return warped


def _evaluate_basis(points: Array, reference: Array) -> Array:
    """Return the (n, k + 3) values of the kernel r^2 log r at each reference point, and of 1, y and x."""
    squared_distances = np.sum((points[:, None] - reference) ** 2, axis=2)
    kernel = 0.5 * squared_distances * np.log(np.where(squared_distances > 0, squared_distances, 1))
    return np.hstack([kernel, np.ones((len(points), 1)), points])


def _invert_system(reference: Array) -> Array:
    point_count = len(reference)
    system = np.zeros((point_count + 3, point_count + 3))
    system[:point_count] = _evaluate_basis(reference, reference)
    system[point_count:, :point_count] = system[:point_count, point_count:].T
    # The system is singular where two points coincide, as a curve's end and a landmark may.
    return np.linalg.pinv(system, rcond=1e-12, hermitian=True)
