"""Semilandmarks along curves, and the slider tables with which geomorph slides them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.polygons import compute_arc_lengths, resample_polyline
from shapefinder.core.runtime.arrays import Array

Slider = tuple[int, int, int]
"""The zero-based indices of the previous point, the sliding point and the next point."""

_MAX_FREEHAND_POINTS = 30
# A curve's end coincides with a landmark within this fraction of the curve's length.
_ANCHOR_TOLERANCE = 0.02


def infer_curves(specimens: Iterable[Specimen]) -> tuple[Curve, ...]:
    """Infer the scheme's curves for a file that has curve points but no curve definitions.

    A curve keeps its point count if all specimens agree on it, and otherwise gets the median, up to 30. An
    end is anchored at a landmark if the two coincide in more than half of the specimens.

    Parameters
    ----------
    specimens : iterable of Specimen
        Those with no curves, or with a curve of fewer than two points, are ignored.

    Returns
    -------
    tuple of Curve
        Empty if no specimen has curves or the specimens' numbers of curves differ.
    """
    complete = [
        specimen
        for specimen in specimens
        if specimen.curves and all(len(curve) > 1 for curve in specimen.curves)
    ]
    if len({len(specimen.curves) for specimen in complete}) != 1:
        return ()
    curves = []
    for index in range(len(complete[0].curves)):
        counts = [len(specimen.curves[index]) for specimen in complete]
        count = counts[0] if len(set(counts)) == 1 else min(int(np.median(counts)), _MAX_FREEHAND_POINTS)
        start, end = _find_anchor(complete, index, 0), _find_anchor(complete, index, -1)
        curves.append(Curve(f"curve {index + 1}", count, start, end))
    return tuple(curves)


def _find_anchor(specimens: Sequence[Specimen], curve_index: int, point_index: int) -> int | None:
    """Return the landmark that coincides with a curve's point in a majority of the specimens, if any."""
    matches = []
    for specimen in specimens:
        if specimen.landmarks is not None:
            points = specimen.curves[curve_index]
            distances = np.linalg.norm(specimen.landmarks - points[point_index], axis=1)
            distances = np.nan_to_num(distances, nan=np.inf)
            if distances.min() <= _ANCHOR_TOLERANCE * compute_arc_lengths(points)[-1]:
                matches.append(int(distances.argmin()))
    votes = np.bincount(matches, minlength=1)
    return int(votes.argmax()) if votes.max() > len(specimens) / 2 else None


def compute_semilandmarks(specimen: Specimen, curves: Sequence[Curve]) -> Array:
    """Resample a specimen's curves at equal arc lengths.

    Parameters
    ----------
    specimen : Specimen
    curves : sequence of Curve
        The scheme's curves.

    Returns
    -------
    (semilandmark_count, 2) ndarray
        The points of all curves in order, without the ends that are landmarks. NaN for a missing curve.
    """
    parts = [np.empty((0, 2))]
    for index, curve in enumerate(curves):
        points = specimen.curves[index] if len(specimen.curves) == len(curves) else ()
        if len(points) < 2:
            resampled = np.full((curve.n_points, 2), np.nan)
        else:
            resampled = resample_polyline(np.asarray(points), curve.n_points, closed=False)
        parts.append(resampled[curve.start is not None : curve.n_points - (curve.end is not None)])
    return np.concatenate(parts)


def fill_missing_curves(specimen: Specimen, curves: Sequence[Curve]) -> Specimen:
    """Return `specimen` with each empty curve replaced by as many NaN points as `curves` defines."""
    filled = tuple(
        points if len(points) else np.full((curve.n_points, 2), np.nan)
        for points, curve in zip(specimen.curves, curves, strict=False)
    )
    return replace(specimen, curves=filled)


def list_curve_sliders(curves: Sequence[Curve], landmark_count: int) -> list[Slider]:
    """List the sliders of `curves`, for `landmark_count` landmarks followed by `compute_semilandmarks`."""
    chains, first_index = [], landmark_count
    for curve in curves:
        count = curve.n_points - (curve.start is not None) - (curve.end is not None)
        chain = [curve.start, *range(first_index, first_index + count), curve.end]
        chains.append([index for index in chain if index is not None])
        first_index += count
    return list_chain_sliders(chains)


def list_outline_sliders(scheme: Scheme) -> list[Slider]:
    """List a slider for every landmark if all are unnamed points of the outline in order, and else none."""
    count = len(scheme.names)
    if count < 3 or scheme.outline != tuple(range(count)) or scheme.names != Scheme.numbered(count).names:
        return []
    return list_closed_sliders(count)


def list_closed_sliders(count: int) -> list[Slider]:
    """List the sliders of a closed outline of `count` points."""
    return list_chain_sliders([[count - 1, *range(count), 0]])


def list_chain_sliders(chains: Iterable[Sequence[int]]) -> list[Slider]:
    """List a slider for every point of each chain of indices, except its two ends."""
    return [slider for chain in chains for slider in zip(chain, chain[1:], chain[2:], strict=False)]
