"""Assignment of instances to mixture components, their detection windows, and the poses of box-only ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.vq import kmeans, vq

from shapefinder.core.features.grid import Grid
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.training.data.instances import TrainingInstance

logger = logging.getLogger(__name__)

# The window contains this percentage of the shapes at each edge. Its height is in object lengths.
_WINDOW_COVERAGE_PERCENTILE = 75
_MIN_WINDOW_HALF_HEIGHT = 0.06

# The proposal filter's grid, in cells. Each search angle needs its own filter, whose cost grows with
# the fourth power of its length, so the grid is shorter when all angles are searched.
_PROPOSAL_CELL_COUNT = 45
_MAX_PROPOSAL_LENGTH = 11
_MAX_PROPOSAL_LENGTH_FOR_ALL_ANGLES = 8

_MAX_BOX_PLACEMENTS = 2

_INSTANCES_PER_COMPONENT = 18
_MIN_COMPONENT_SIZE = 8
# No component is added once the points' RMS distance from their centroid's is below this, in object lengths.
_MAX_COMPONENT_RESIDUAL = 0.035


def compute_window_box(instances: Sequence[TrainingInstance]) -> Box:
    """Return the (top, left, bottom, right) in template coordinates that contains most `instances`."""
    shapes = np.array([instance.shape for instance in instances])
    top, left = np.percentile(shapes.min(axis=1), 100 - _WINDOW_COVERAGE_PERCENTILE, axis=0)
    bottom, right = np.percentile(shapes.max(axis=1), _WINDOW_COVERAGE_PERCENTILE, axis=0)
    padding = max(_MIN_WINDOW_HALF_HEIGHT - (bottom - top) / 2, 0)
    return top - padding, left, bottom + padding, right


def compute_proposal_grid(instances: Sequence[TrainingInstance]) -> Grid:
    """Return the coarse cell grid of the proposal filter for one component's `instances`."""
    has_uniform_angle = PosePrior.from_poses([instance.pose for instance in instances]).has_uniform_angle
    max_length = _MAX_PROPOSAL_LENGTH_FOR_ALL_ANGLES if has_uniform_angle else _MAX_PROPOSAL_LENGTH
    return Grid.from_box(compute_window_box(instances), _PROPOSAL_CELL_COUNT, max_length)


def rank_box_placements(instances: Sequence[TrainingInstance]) -> list[TrainingInstance]:
    """Rank the placements of each box-only instance by similarity in appearance to the other instances.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The original instances.

    Returns
    -------
    list of TrainingInstance
        In the same order. A box-only instance keeps its two best placements; the others are unchanged.
    """
    if not any(instance.is_box_only for instance in instances):
        return list(instances)
    grid = compute_proposal_grid(instances)

    def extract_descriptors(instance: TrainingInstance) -> Array:
        poses = [placement.pose for placement in instance.placements]
        return grid.extract_features(instance.features, poses).reshape(len(poses), -1)

    descriptors = {instance: extract_descriptors(instance) for instance in instances}
    references = [descriptors[instance][0] for instance in instances if not instance.is_box_only]
    if references:
        direction = np.mean(references, axis=0) - np.concatenate(list(descriptors.values())).mean(axis=0)
    else:
        # The principal direction in which an instance differs from its mirror image.
        differences = np.array([rows[0] - rows.mean(axis=0) for rows in descriptors.values()])
        direction = np.linalg.svd(differences, full_matrices=False)[2][0]
        direction *= 1 if np.median(differences @ direction) >= 0 else -1

    def keep_best_placements(instance: TrainingInstance) -> TrainingInstance:
        best_indices = np.argsort(-descriptors[instance] @ direction)[:_MAX_BOX_PLACEMENTS]
        return replace(instance, placements=tuple(instance.placements[index] for index in best_indices))

    return [keep_best_placements(instance) if instance.is_box_only else instance for instance in instances]


def assign_components(
    instances: Sequence[TrainingInstance], max_components: int, is_flexible: bool, rng: np.random.Generator
) -> list[TrainingInstance]:
    """Cluster the instances by shape, into as many components as their number and variance justify.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The original instances, then the augmented copies.
    max_components : int
        The upper bound on the number of components.
    is_flexible : bool
        Whether the copies were made by bending.
    rng : numpy.random.Generator
        Initialises k-means.

    Returns
    -------
    list of TrainingInstance
        In the same order, with `component_index` set.
    """
    shapes = np.array([instance.shape.ravel() for instance in instances])
    has_shape = np.array([instance.known_mask.any() for instance in instances])
    # Copies vary in shape but not in appearance, so they justify more components only for flexible objects.
    original_count = sum(instance.is_original for instance in instances)
    effective_count = has_shape.sum() if is_flexible else has_shape[:original_count].sum()
    max_clusters = min(max_components, int(effective_count) // _INSTANCES_PER_COMPONENT)
    labels = vq(shapes, _compute_shape_centroids(shapes[has_shape], max_clusters, rng))[0]
    # An instance without a shape cannot be clustered, so these are distributed like the others.
    labels[~has_shape] = np.resize(labels[has_shape], (~has_shape).sum())
    logger.info(
        "Mixture components: sizes %s, from %d original instances and %d copies (at most %d components)",
        np.bincount(labels).tolist(),
        original_count,
        len(instances) - original_count,
        max(max_clusters, 1),
    )
    return [
        replace(instance, component_index=int(label))
        for instance, label in zip(instances, labels, strict=True)
    ]


def _compute_shape_centroids(shapes: Array, max_clusters: int, rng: np.random.Generator) -> Array:
    """Run k-means on (shape_count, 2 * point_count) shapes with increasing k, until the residual is small."""
    centroids = shapes.mean(axis=0, keepdims=True)
    for cluster_count in range(2, 2 * max_clusters):
        rms_residual = np.sqrt(2 * np.mean(vq(shapes, centroids)[1] ** 2) / shapes.shape[1])
        if len(centroids) >= max_clusters or rms_residual < _MAX_COMPONENT_RESIDUAL:
            break
        # A few outliers may form their own cluster. It is discarded, and does not count towards the limit.
        candidates = kmeans(shapes, cluster_count, rng=rng)[0]
        cluster_sizes = np.bincount(vq(shapes, candidates)[0], minlength=len(candidates))
        candidates = candidates[cluster_sizes >= _MIN_COMPONENT_SIZE]
        if len(centroids) < len(candidates) <= max_clusters:
            centroids = candidates
    return centroids
