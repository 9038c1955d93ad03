"""Generalised Procrustes analysis with sliding semilandmarks, and projection on the tangent space."""

from collections.abc import Sequence

import numpy as np

from shapefinder.analysis.statistics.ordination import compute_total_ss
from shapefinder.analysis.statistics.thin_plate_spline import compute_bending_energy_matrix
from shapefinder.core.morphometrics.procrustes import align_procrustes
from shapefinder.core.morphometrics.semilandmarks import Slider
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.progress import Progress, Steps

# geomorph's stopping rule: a number of iterations, or a change of the total sum of squares.
_MAX_SLIDING_ITERATIONS = 10
_SLIDING_TOLERANCE = 1e-4
_RELATIVE_RIDGE = 1e-10
"""Keeps a point in place along directions in which sliding costs no bending energy."""
_MAX_BATCH_ELEMENTS = 2_000_000


def superimpose_steps(points: Array, sliders: Sequence[Slider] = ()) -> Steps[Array]:
    """Align configurations as geomorph's `gpagen` does. None is reflected.

    Parameters
    ----------
    points : ndarray, shape (specimen_count, point_count, 2)
        Configurations without missing points.
    sliders : sequence of (int, int, int)
        The (before, sliding, after) indices of the semilandmarks.

    Returns
    -------
    ndarray, shape (specimen_count, point_count, 2)
        The shapes at unit centroid size, projected orthogonally on the tangent space at their mean, whose
        long axis is horizontal.
    """
    is_mirrored = np.zeros(len(points), bool)
    shapes, _ = align_procrustes(points, is_mirrored)
    for iteration in range(_MAX_SLIDING_ITERATIONS if sliders else 0):
        previous_ss = compute_total_ss(shapes)
        mean = shapes.mean(axis=0)
        bending_energy = compute_bending_energy_matrix(mean / np.linalg.norm(mean))
        batch_size = max(1, _MAX_BATCH_ELEMENTS // len(sliders) ** 2)
        for start in range(0, len(shapes), batch_size):
            yield Progress(
                "Sliding semilandmarks", (iteration + start / len(shapes)) / _MAX_SLIDING_ITERATIONS
            )
            batch = slice(start, start + batch_size)
            shapes[batch] = slide_semilandmarks(shapes[batch], sliders, bending_energy)
        shapes, _ = align_procrustes(shapes, is_mirrored)
        if abs(compute_total_ss(shapes) - previous_ss) < _SLIDING_TOLERANCE:
            break
    pole = shapes.mean(axis=0) / np.linalg.norm(shapes.mean(axis=0))
    projected: Array = shapes + np.multiply.outer(1 - np.tensordot(shapes, pole, axes=2), pole)
    return projected


def slide_semilandmarks(shapes: Array, sliders: Sequence[Slider], bending_energy: Array) -> Array:
    """Move each semilandmark along the chord between its neighbours to minimise the bending energy.

    Parameters
    ----------
    shapes : ndarray, shape (specimen_count, point_count, 2)
    sliders : sequence of (int, int, int)
        The (before, sliding, after) indices. No point slides twice.
    bending_energy : ndarray, shape (point_count, point_count)
        The bending energy matrix of the reference shape.

    Returns
    -------
    ndarray, shape (specimen_count, point_count, 2)

    References
    ----------
    Bookstein (1997), Medical Image Analysis 1, 225-243.
    """
    before, sliding, after = np.array(sliders).T
    chords = shapes[:, after] - shapes[:, before]
    lengths = np.linalg.norm(chords, axis=2, keepdims=True)
    tangents = chords / np.where(lengths > 0, lengths, 1)
    # The reference has no bending energy, so it need not be subtracted from the shapes.
    gradients = np.sum(tangents * (bending_energy[sliding] @ shapes), axis=2)
    hessians = bending_energy[np.ix_(sliding, sliding)] * (tangents @ tangents.transpose(0, 2, 1))
    hessians += _RELATIVE_RIDGE * max(bending_energy.max(), 1) * np.eye(len(sliding))
    slid = shapes.copy()
    slid[:, sliding] -= np.linalg.solve(hessians, gradients[..., None]) * tangents
    return slid


def restrict_sliders(sliders: Sequence[Slider], point_indices: Sequence[int]) -> list[Slider]:
    """Renumber `sliders` for the subset `point_indices`.

    A neighbour outside the subset is replaced by the next point of its curve that is inside. A
    semilandmark that has none on one side becomes fixed. If every point would slide, the first is fixed:
    on an ellipse, sliding all points round the outline costs no bending energy.
    """
    new_indices = {old: new for new, old in enumerate(point_indices)}
    predecessors = {sliding: before for before, sliding, _ in sliders}
    successors = {sliding: after for _, sliding, after in sliders}

    def find_neighbour(index: int, neighbours: dict[int, int]) -> int | None:
        for _ in neighbours:
            if index not in neighbours:
                break
            index = neighbours[index]
            if index in new_indices:
                return new_indices[index]
        return None

    restricted = []
    for index in sorted(predecessors.keys() & new_indices.keys()):
        before, after = find_neighbour(index, predecessors), find_neighbour(index, successors)
        if before is not None and after is not None and before != after:
            restricted.append((before, new_indices[index], after))
    return restricted[1:] if len(restricted) == len(point_indices) else restricted
