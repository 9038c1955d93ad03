"""Elliptic Fourier descriptors of closed outlines (Kuhl and Giardina 1982).

In this module points are (x, y) with y up. Harmonic n is the matrix [[a, b], [c, d]] of
x(t) = a cos nt + b sin nt and y(t) = c cos nt + d sin nt, where t is the arc length scaled to 2 pi.
"""

import numpy as np

from shapefinder.core.runtime.arrays import Array


def compute_fourier_coefficients(outline: Array, harmonic_count: int) -> Array:
    """Return the exact (harmonic_count, 2, 2) coefficients of the closed polygon `outline`, (n, 2)."""
    edges = np.roll(outline, -1, axis=0) - outline
    lengths = np.linalg.norm(edges, axis=1)
    directions = edges[lengths > 0] / lengths[lengths > 0, None]
    arc_lengths = np.concatenate([[0], np.cumsum(lengths[lengths > 0])])
    perimeter = arc_lengths[-1]
    orders = np.arange(1, harmonic_count + 1)
    phases = np.outer(orders, 2 * np.pi * arc_lengths / perimeter)
    integrals = np.stack([np.diff(np.cos(phases)) @ directions, np.diff(np.sin(phases)) @ directions], axis=2)
    coefficients: Array = integrals * (perimeter / (2 * np.pi**2 * orders**2))[:, None, None]
    return coefficients


def normalize_fourier_coefficients(coefficients: Array, start_direction: Array) -> Array:
    """Remove size, rotation and the starting point, so that the first harmonic has a = 1 and b = c = 0.

    Parameters
    ----------
    coefficients : ndarray, shape (harmonic_count, 2, 2)
    start_direction : ndarray, shape (2,)
        A vector from the outline's centre toward a homologous end. The outline starts at the end of the
        first ellipse's major axis that lies on that side; the coefficients alone cannot tell the two apart.

    Returns
    -------
    ndarray, shape (harmonic_count, 2, 2)
    """
    # The first right singular vector is (cos t, sin t) at an end of the major axis.
    cosine, sine = np.linalg.svd(coefficients[0])[2][0]
    major_axis = coefficients[0] @ (cosine, sine)
    if major_axis @ start_direction < 0:
        cosine, sine, major_axis = -cosine, -sine, -major_axis
    phase_shifts = _build_rotations(np.arctan2(sine, cosine) * np.arange(1, len(coefficients) + 1))
    rotation = _build_rotations(-np.arctan2(major_axis[1], major_axis[0]))
    normalized: Array = rotation @ coefficients @ phase_shifts / np.linalg.norm(major_axis)
    return normalized


def embed_coefficients(coefficients: Array, point_count: int) -> Array:
    """Return the outlines of (..., harmonic_count, 2, 2) `coefficients` as (..., point_count, 2) points.

    The points lie at even steps of t, and are scaled so that the map preserves distances (Parseval's
    identity). Any statistic of the points therefore equals that of the coefficients, and can be drawn.
    `point_count` must exceed twice the number of harmonics.
    """
    points: Array = np.einsum(
        "...hcf,hft->...tc", coefficients, _build_basis(coefficients.shape[-3], point_count)
    )
    return points


def recover_coefficients(points: Array, harmonic_count: int) -> Array:
    """Invert `embed_coefficients`."""
    coefficients: Array = np.einsum(
        "...tc,hft->...hcf", points, _build_basis(harmonic_count, points.shape[-2])
    )
    return coefficients


def _build_basis(harmonic_count: int, point_count: int) -> Array:
    """Return (harmonic_count, 2, point_count) orthonormal cosines and sines."""
    phases = np.outer(
        np.arange(1, harmonic_count + 1), np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    )
    basis: Array = np.stack([np.cos(phases), np.sin(phases)], axis=1) * np.sqrt(2 / point_count)
    return basis


def _build_rotations(angles: Array) -> Array:
    """Return (..., 2, 2) anticlockwise rotation matrices."""
    cosines, sines = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cosines, -sines], axis=-1), np.stack([sines, cosines], axis=-1)], axis=-2)
