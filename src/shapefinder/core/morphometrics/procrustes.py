"""Procrustes analysis of 2D shapes that may be mirrored and may have missing (NaN) points.

A point is the complex number row + i column, so that scaling and rotation are a multiplication and a
reflection is a conjugation.
"""

import numpy as np

from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

_MAX_ITERATIONS = 100
_CONVERGENCE_TOLERANCE = 1e-12
_MIN_SQUARED_NORM = 1e-300
# A reflection must reduce the residual by these margins, so that rounding cannot flip a symmetric shape.
_MAX_REFLECTED_RESIDUAL_RATIO = 0.999
_RESIDUAL_TOLERANCE = 1e-18
# Breaks the tie between the mean's two horizontal orientations when the specimens are vertical.
_VERTICAL_TIE_BREAK_WEIGHT = 0.5


def to_complex(points: Array) -> Array:
    """Convert (..., 2) points to (...) complex numbers."""
    return points[..., 0] + 1j * points[..., 1]


def to_points(numbers: Array) -> Array:
    """Convert (...) complex numbers to (..., 2) points."""
    return np.stack([numbers.real, numbers.imag], axis=-1)


def fit_similarity(source: Array, target: Array) -> tuple[Array, Array]:
    """Fit ``target = factor * source + shift`` by least squares, over the points that both have.

    Parameters
    ----------
    source, target : (..., k) ndarray of complex
        Shapes, which are broadcast against each other.

    Returns
    -------
    factor : (..., 1) ndarray of complex
        The scale and rotation; 0 if fewer than two distinct points are in common.
    shift : (..., 1) ndarray of complex
        The translation.
    """
    is_known = ~np.isnan(source + target)
    known_count = np.maximum(is_known.sum(axis=-1, keepdims=True), 1)

    def sum_known(values: Array) -> Array:
        return np.where(is_known, values, 0).sum(axis=-1, keepdims=True)

    source_centroid, target_centroid = sum_known(source) / known_count, sum_known(target) / known_count
    centred = source - source_centroid
    squared_norm = np.maximum(sum_known(abs(centred) ** 2), _MIN_SQUARED_NORM)
    factor = sum_known(centred.conj() * (target - target_centroid)) / squared_norm
    return factor, target_centroid - factor * source_centroid


def compute_procrustes_residual(template: Array, shapes: Array) -> Array:
    """Return the (...) squared error after fitting a complex `template` to (..., k) complex `shapes`."""
    factor, shift = fit_similarity(template, shapes)
    return np.nansum(abs(factor * template + shift - shapes) ** 2, axis=-1)


def is_reflected(template: Array, shapes: Array) -> Array:
    """Return whether each of the (..., k) complex `shapes` fits a complex `template` better when mirrored."""
    max_residual = _MAX_REFLECTED_RESIDUAL_RATIO * compute_procrustes_residual(template, shapes)
    return compute_procrustes_residual(template, shapes.conj()) < max_residual - _RESIDUAL_TOLERANCE


def fit_pose(template: Array, points: Array, mirrored: bool | None = None) -> Pose:
    """Fit the pose that maps a template to image points, by least squares.

    Parameters
    ----------
    template : (k, 2) ndarray
        In template coordinates.
    points : (k, 2) ndarray
        In image coordinates, with NaN for missing points.
    mirrored : bool, optional
        The pose's reflection. By default, the one that fits better.

    Returns
    -------
    Pose
    """
    source, target = to_complex(template), to_complex(points)
    if mirrored is None:
        mirrored = bool(is_reflected(source, target))
    (factor,), (shift,) = fit_similarity(source, target.conj() if mirrored else target)
    column = -shift.imag if mirrored else shift.imag
    angle = np.angle(factor, deg=True)
    return Pose(float(shift.real), float(column), float(abs(factor)), float(angle), mirrored)


def align_procrustes(shapes: Array, mirrored: Array | None = None) -> tuple[Array, Array]:
    """Superimpose shapes by generalised Procrustes analysis.

    Parameters
    ----------
    shapes : (n, k, 2) ndarray
        With NaN for missing points.
    mirrored : (n,) ndarray of bool, optional
        Which shapes to reflect. By default, those whose handedness differs from the majority's.

    Returns
    -------
    aligned : (n, k, 2) ndarray
        Centred, of unit centroid size, and rotated onto their mean, whose principal axis is horizontal.
        Missing points stay NaN.
    mirrored : (n,) ndarray of bool
        Which shapes were reflected.

    Raises
    ------
    ShapefinderError
        If too many points are missing to align every shape.
    """
    numbers = to_complex(shapes)
    is_known = ~np.isnan(numbers)
    _validate_shapes(numbers, is_known)

    numbers = _normalise_shapes(numbers)
    reference = is_known.sum(axis=1).argmax()
    mean = numbers[reference].conj() if mirrored is not None and mirrored[reference] else numbers[reference]
    for _ in range(_MAX_ITERATIONS):
        reflected = is_reflected(mean, numbers) if mirrored is None else mirrored
        oriented = np.where(reflected[:, None], numbers.conj(), numbers)
        factor, shift = fit_similarity(oriented, mean)
        # The initial mean may be incomplete. A shape contributes once it has two points in common with it.
        fitted = np.where(abs(factor) > 0, factor * oriented + shift, np.nan)
        completed = np.nan_to_num(np.where(is_known, fitted, mean))
        aligned = fitted / np.linalg.norm(completed, axis=1, keepdims=True)
        counts = (~np.isnan(aligned)).sum(axis=0)
        previous_mean = mean
        mean = _normalise_shapes(np.nansum(aligned, axis=0) / np.where(counts, counts, np.nan))
        if abs(mean - previous_mean).max() < _CONVERGENCE_TOLERANCE:
            break
    if np.isnan(mean).any() or not abs(factor).all():
        raise ShapefinderError("the specimens share too few landmarks for Procrustes alignment")

    if mirrored is None and reflected.mean() > 0.5:
        aligned, mean, factor, reflected = aligned.conj(), mean.conj(), factor.conj(), ~reflected
    rotation = 1j * np.exp(-0.5j * np.angle(np.sum(mean**2)))
    # Of the two rotations that make the mean horizontal, choose the one nearer the specimens' orientation.
    resultant = np.sum(abs(factor) / (factor * rotation))
    if resultant.real + _VERTICAL_TIE_BREAK_WEIGHT * resultant.imag < 0:
        rotation = -rotation
    return to_points(aligned * rotation), reflected


def _validate_shapes(shapes: Array, is_known: Array) -> None:
    """Reject (n, k) complex shapes if a landmark is never present or a shape has no extent."""
    is_present = is_known.any(axis=0)
    if not is_present.all():
        raise ShapefinderError(f"landmark {is_present.argmin() + 1} is missing from every specimen")
    is_degenerate = is_known.sum(axis=1) < 2
    is_degenerate[~is_degenerate] = np.nanstd(shapes[~is_degenerate], axis=1) == 0
    if is_degenerate.any():
        raise ShapefinderError(f"specimen {is_degenerate.argmax() + 1} has fewer than two distinct points")


def _normalise_shapes(shapes: Array) -> Array:
    """Centre (..., k) complex shapes and scale them to unit centroid size."""
    centred = shapes - np.nanmean(shapes, axis=-1, keepdims=True)
    return centred / np.sqrt(np.nansum(abs(centred) ** 2, axis=-1, keepdims=True))
