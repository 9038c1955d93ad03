"""Recognising landmarks that cover one half of a symmetric specimen."""

import logging
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from shapefinder.core.geometry.polygons import reflect_points
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.training.data.components import compute_proposal_grid
from shapefinder.core.training.data.instances import TrainingInstance
from shapefinder.core.training.trainers.cascade import select_anchors

logger = logging.getLogger(__name__)

# A candidate axis joins two landmarks, and has nearly all others on one side. Lengths are in object lengths.
_MIN_AXIS_LENGTH = 0.3
_AXIS_TOLERANCE = 0.03
_MAX_CROSSING_FRACTION = 0.12
_MIN_MEAN_OFFSET = 0.06
_MAX_ENDPOINT_COUNT = 64
_MAX_AXIS_COUNT = 12
_MAX_INSTANCE_COUNT = 20
# The mean cells of the reflected windows must correlate this well with those of the annotated windows.
_MIN_CORRELATION = 0.8


def find_symmetry_axis(
    instances: Sequence[TrainingInstance], template: Array, landmark_count: int
) -> tuple[int, int] | None:
    """Find two landmarks about which the images look the same as on the annotated side.

    Parameters
    ----------
    instances : sequence of TrainingInstance
    template : (k, 2) ndarray
    landmark_count : int
        The first `landmark_count` points are candidates.

    Returns
    -------
    (int, int) or None
        The landmarks' indices; None unless the points cover one half of a symmetric specimen.
    """
    instances = [instance for instance in instances if not instance.is_box_only][:_MAX_INSTANCE_COUNT]
    if landmark_count < 3 or not (axes := _list_candidate_axes(template, landmark_count)):
        return None
    grid = compute_proposal_grid(instances)

    def extract_cells(instance: TrainingInstance) -> Array:
        reflections = [reflect_points(instance.points, *axis) for axis in axes]
        poses = [fit_pose(template, points, not instance.pose.mirrored) for points in reflections]
        return grid.extract_features(instance.features, [instance.pose, *poses])

    means = np.mean([extract_cells(instance) for instance in instances], axis=0)
    patterns = (means - means.mean(axis=(1, 2), keepdims=True)).reshape(len(means), -1)
    norms = np.linalg.norm(patterns, axis=1) + 1e-9
    correlations = patterns[1:] @ patterns[0] / (norms[1:] * norms[0])
    logger.info("Greatest correlation with a reflected window: %.2f", float(correlations.max()))
    return axes[correlations.argmax()] if correlations.max() > _MIN_CORRELATION else None


def _list_candidate_axes(template: Array, landmark_count: int) -> list[tuple[int, int]]:
    """Return the landmark pairs that could be an axis, those with most points on the axis first."""
    ranked = []
    for first, second in combinations(
        select_anchors(template[:landmark_count], _MAX_ENDPOINT_COUNT).tolist(), 2
    ):
        direction = template[second] - template[first]
        if (length := np.linalg.norm(direction)) < _MIN_AXIS_LENGTH:
            continue
        offsets = (template - template[first]) @ [direction[1], -direction[0]] / length
        offsets *= np.sign(offsets.mean())
        if (
            offsets.mean() > _MIN_MEAN_OFFSET
            and np.mean(offsets < -_AXIS_TOLERANCE) <= _MAX_CROSSING_FRACTION
        ):
            ranked.append((np.sum(abs(offsets) < _AXIS_TOLERANCE), length, (first, second)))
    return [axis for *_, axis in sorted(ranked, reverse=True)[:_MAX_AXIS_COUNT]]
