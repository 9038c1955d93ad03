"""Correspondence of curves between specimens, whatever order and direction they were drawn in."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.scheme import Curve
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.geometry.polygons import compute_arc_lengths, resample_polyline
from shapefinder.core.morphometrics.procrustes import compute_procrustes_residual, fit_similarity, to_complex
from shapefinder.core.morphometrics.semilandmarks import infer_curves
from shapefinder.core.runtime.arrays import Array

_SAMPLE_COUNT = 12
_MAX_RESIDUAL_RATIO = 0.4
"""A curve is changed only if that reduces the squared residual to this fraction of the residual as drawn."""
_MAX_RELATIVE_RESIDUAL = 0.05
"""Of the changed configuration, as a fraction of its squared size: curves must resemble the reference's."""
_MAX_CLOSING_GAP = 0.1
"""A curve is closed if its ends are nearer than this fraction of its length."""
_MIN_ANCHOR_COUNT = 2
_NO_CURVE = np.empty((0, 2))


def normalize_curves(specimens: Sequence[Specimen], match_order: bool) -> list[Specimen]:
    """Give corresponding curves the same index and direction.

    Parameters
    ----------
    specimens : sequence of Specimen
        Specimens of one scheme.
    match_order : bool
        Whether to pair curves by their position relative to the landmarks. A curve that a specimen
        lacks becomes an empty one. Pass False if names or a scheme fix the order.

    Returns
    -------
    list of Specimen
        The same objects where nothing changed.
    """
    specimens = list(specimens)
    if sum(bool(specimen.curves) for specimen in specimens) < 2:
        return specimens
    if len({len(specimen.landmarks) for specimen in specimens if specimen.landmarks is not None}) > 1:
        return specimens
    if match_order:
        reference = max(specimens, key=lambda specimen: (_count_curves(specimen), _count_landmarks(specimen)))
        specimens = [_match_order(specimen, reference) for specimen in specimens]
    if len({len(specimen.curves) for specimen in specimens if specimen.curves}) == 1:
        for index in range(max(len(specimen.curves) for specimen in specimens)):
            specimens = _match_direction(specimens, index)
    return specimens


def describe_curves(specimens: Sequence[Specimen], names: Sequence[str]) -> tuple[Curve, ...]:
    """Return the scheme's curves for a file that only draws them; none if their number varies."""
    specimens = [specimen for specimen in specimens if specimen.curves]
    if len({len(specimen.curves) for specimen in specimens}) != 1:
        return ()
    curves = []
    for index in range(len(specimens[0].curves)):
        inferred = infer_curves(replace(specimen, curves=(specimen.curves[index],)) for specimen in specimens)
        name = names[index] if len(names) == len(specimens[0].curves) else f"curve {index + 1}"
        curves.append(replace(inferred[0], name=name) if inferred else Curve(name, 2))
    return tuple(curves)


def _count_curves(specimen: Specimen) -> int:
    return sum(map(_is_drawn, specimen.curves))


def _count_landmarks(specimen: Specimen) -> int:
    return 0 if specimen.landmarks is None else len(drop_missing_points(specimen.landmarks))


def _is_drawn(curve: Array) -> bool:
    return len(curve) > 1 and not np.isnan(curve).any()


def _sample_curve(curve: Array) -> Array:
    """Return evenly spaced points as complex numbers; NaN for a curve that was not drawn."""
    if not _is_drawn(curve):
        return np.full(_SAMPLE_COUNT, np.nan, complex)
    return to_complex(resample_polyline(curve, _SAMPLE_COUNT, closed=False))


def _match_order(specimen: Specimen, reference: Specimen) -> Specimen:
    """Move each curve to the index of the reference's curve that it lies on, after aligning the landmarks."""
    curves = [curve for curve in specimen.curves if _is_drawn(curve)]
    if not curves or len(reference.curves) < 2 or specimen.landmarks is None or reference.landmarks is None:
        return specimen
    source, target = to_complex(specimen.landmarks), to_complex(reference.landmarks)
    is_shared = ~np.isnan(source + target)
    if is_shared.sum() < _MIN_ANCHOR_COUNT:
        return specimen
    samples = np.array([_sample_curve(curve) for curve in curves])
    reference_samples = np.array([_sample_curve(curve) for curve in reference.curves])
    drawn_indices = [index for index, curve in enumerate(specimen.curves) if _is_drawn(curve)]

    costs: dict[tuple[int, ...], float] = {}
    for points, curve_points in ((source, samples), (source.conj(), samples.conj())):
        factor, shift = fit_similarity(points, target)
        landmark_cost = np.mean(abs(factor * points + shift - target)[is_shared] ** 2)
        # Mean squared distances to the nearest point, both ways, ignore direction and starting point.
        distances = (
            abs((factor * curve_points + shift)[:, None, :, None] - reference_samples[:, None, :]) ** 2
        )
        pair_costs = np.nan_to_num(
            distances.min(axis=2).mean(axis=2) + distances.min(axis=3).mean(axis=2), nan=np.inf
        )
        orders = [pair_costs.argmin(axis=1).tolist()]
        if len(specimen.curves) == len(reference.curves):
            orders.append(drawn_indices)
        for order in map(tuple, orders):
            if len(set(order)) == len(order):
                cost = float(landmark_cost + pair_costs[range(len(order)), order].mean())
                costs[order] = min(cost, costs.get(order, np.inf))

    ranking = sorted(costs, key=costs.__getitem__)
    if not ranking or (len(ranking) > 1 and costs[ranking[0]] >= _MAX_RESIDUAL_RATIO * costs[ranking[1]]):
        return specimen
    best_order = ranking[0]
    squared_size = np.nanvar(np.concatenate([target, reference_samples.ravel()]))
    is_unchanged = list(best_order) == drawn_indices and len(specimen.curves) == len(reference.curves)
    if is_unchanged or not costs[best_order] < _MAX_RELATIVE_RESIDUAL * squared_size:
        return specimen
    curves_by_index = dict(zip(best_order, curves, strict=True))
    return replace(
        specimen,
        curves=tuple(curves_by_index.get(index, _NO_CURVE) for index in range(len(reference.curves))),
    )


def _match_direction(specimens: list[Specimen], curve_index: int) -> list[Specimen]:
    """Reverse curve `curve_index` in the specimens in which it runs against that of the majority."""
    drawn = {
        index: specimen
        for index, specimen in enumerate(specimens)
        if specimen.curves and _is_drawn(specimen.curves[curve_index])
    }
    if len(drawn) < 2:
        return specimens
    landmark_count = max(
        (len(item.landmarks) for item in drawn.values() if item.landmarks is not None), default=0
    )
    anchors = {
        index: _list_anchors(specimen, curve_index, landmark_count) for index, specimen in drawn.items()
    }
    reference_index = max(drawn, key=lambda index: _count_landmarks(drawn[index]))

    def find_reversals(reference_curve: Array) -> tuple[dict[int, Array], int]:
        """Return the reversed curves that clearly fit better, and how many clearly fit better as drawn."""
        template = np.concatenate([anchors[reference_index], _sample_curve(reference_curve)])
        reversals, forward_count = {}, 0
        for index, specimen in drawn.items():
            versions = _list_versions(specimen.curves[curve_index])
            shapes = np.array([np.concatenate([anchors[index], _sample_curve(curve)]) for curve in versions])
            residuals = np.minimum(
                *(compute_procrustes_residual(template, side) for side in (shapes, shapes.conj()))
            )
            best = 1 + int(residuals[1:].argmin())
            max_residual = _MAX_RELATIVE_RESIDUAL * np.nansum(abs(shapes[0] - np.nanmean(shapes[0])) ** 2)
            if residuals[best] < min(_MAX_RESIDUAL_RATIO * residuals[0], max_residual):
                reversals[index] = versions[best]
            forward_count += bool(residuals[0] < _MAX_RESIDUAL_RATIO * residuals[best])
        return reversals, forward_count

    reversals, forward_count = find_reversals(drawn[reference_index].curves[curve_index])
    if len(reversals) > forward_count:
        reference_index = next(iter(reversals))
        reversals, _ = find_reversals(drawn[reference_index].curves[curve_index])
    specimens = list(specimens)
    for index, curve in reversals.items():
        curves = specimens[index].curves
        specimens[index] = replace(
            specimens[index], curves=(*curves[:curve_index], curve, *curves[curve_index + 1 :])
        )
    return specimens


def _list_anchors(specimen: Specimen, curve_index: int, landmark_count: int) -> Array:
    """Return the complex points that do not depend on any curve's direction: landmarks and centroids."""
    landmarks = np.full((landmark_count, 2), np.nan) if specimen.landmarks is None else specimen.landmarks
    if landmark_count > _MIN_ANCHOR_COUNT:
        return to_complex(landmarks)
    centroids = [
        _sample_curve(curve).mean() for index, curve in enumerate(specimen.curves) if index != curve_index
    ]
    return np.concatenate([to_complex(landmarks), centroids])


def _list_versions(curve: Array) -> list[Array]:
    """Return the curve as drawn and reversed; if it is closed, also reversed from its first point."""
    gap = np.linalg.norm(curve[-1] - curve[0])
    is_closed = 0 < gap < _MAX_CLOSING_GAP * compute_arc_lengths(curve)[-1]
    return [curve, curve[::-1], *([np.roll(curve[::-1], 1, axis=0)] if is_closed else [])]
