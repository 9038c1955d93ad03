"""ISODATA: clustering with splits and merges, for step 2 of dCCCP (section 3.2 of the And-Or tree paper)."""

from itertools import combinations

import numpy as np

from shapefinder.core.runtime.arrays import Array

# Thresholds on `_compute_separation`.
_SPLIT_SEPARATION = 0.6
_MERGE_SEPARATION = 0.4
# As a fraction of the points' mean squared norm.
_NOISE_VARIANCE = 0.06
_MIN_CLUSTER_FRACTION = 0.12
_MAX_ITERATIONS = 8
_VARIANCE_EPSILON = 1e-6


def cluster_isodata(points: Array, labels: Array, max_clusters: int, epsilon: float = 1.0) -> Array:
    """Improve a clustering by reassigning points, merging clusters and splitting them.

    Parameters
    ----------
    points : (point_count, feature_count) ndarray
        The feature vectors.
    labels : (point_count,) ndarray of int
        The initial cluster of each point.
    max_clusters : int
        All labels are below this.
    epsilon : float
        A step is skipped if it would leave more than this fraction of the points outside their initial
        cluster. Each such point moves dCCCP's hyperplane q by about the same distance, so this implements
        the paper's constraint |q - q^d| < ε.

    Returns
    -------
    (point_count,) ndarray of int
        The new labels, which need not be consecutive.
    """
    # Embed the points in point_count dimensions, as if independent noise were added to each: differences
    # that are small relative to the features themselves must not split a compact cluster.
    gram = points @ points.T
    noise_variance = _NOISE_VARIANCE * gram.diagonal().mean()
    eigenvalues, eigenvectors = np.linalg.eigh(gram + noise_variance * np.eye(len(points)))
    points = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))

    min_cluster_size = max(2, round(_MIN_CLUSTER_FRACTION * len(points)))
    initial_labels = labels

    def select_feasible(proposals: list[Array], current: Array) -> Array:
        return next((new for new in proposals if np.mean(new != initial_labels) <= epsilon), current)

    for _ in range(_MAX_ITERATIONS):
        previous_labels = labels
        labels = select_feasible([_propose_reassignment(points, labels, min_cluster_size)], labels)
        labels = select_feasible(_propose_merges(points, labels), labels)
        labels = select_feasible(_propose_splits(points, labels, max_clusters, min_cluster_size), labels)
        if (labels == previous_labels).all():
            break
    return labels


def _assign_to_nearest_centroid(points: Array, labels: Array, clusters: Array) -> Array:
    centroids = np.array([points[labels == cluster].mean(axis=0) for cluster in clusters])
    return clusters[((centroids**2).sum(axis=1) - 2 * points @ centroids.T).argmin(axis=1)]


def _compute_separation(first: Array, second: Array) -> float:
    """Return the squared distance between two clusters' centroids over their pooled variance."""
    first_centroid, second_centroid = first.mean(axis=0), second.mean(axis=0)
    sum_of_squares = ((first - first_centroid) ** 2).sum() + ((second - second_centroid) ** 2).sum()
    pooled_variance = sum_of_squares / (len(first) + len(second))
    squared_distance = ((first_centroid - second_centroid) ** 2).sum()
    # The expected ratio for two samples from one distribution.
    sampling_bias = 1 / len(first) + 1 / len(second)
    return float(squared_distance / (pooled_variance + _VARIANCE_EPSILON) - sampling_bias)


def _propose_reassignment(points: Array, labels: Array, min_cluster_size: int) -> Array:
    """Assign each point to its nearest centroid, discarding the clusters below `min_cluster_size`."""
    clusters, sizes = np.unique(labels, return_counts=True)
    return _assign_to_nearest_centroid(points, labels, clusters[sizes >= min(min_cluster_size, sizes.max())])


def _propose_merges(points: Array, labels: Array) -> list[Array]:
    """Return labellings that merge two clusters, least separated first. The larger keeps its label."""
    clusters = sorted(np.unique(labels).tolist(), key=lambda cluster: -np.sum(labels == cluster))
    pairs = sorted(
        (_compute_separation(points[labels == larger], points[labels == smaller]), larger, smaller)
        for larger, smaller in combinations(clusters, 2)
    )
    return [
        np.where(labels == smaller, larger, labels)
        for separation, larger, smaller in pairs
        if separation < _MERGE_SEPARATION
    ]


def _propose_splits(points: Array, labels: Array, max_clusters: int, min_cluster_size: int) -> list[Array]:
    """Return labellings that split one cluster, most separated first. The smaller part gets a new label."""
    unused_labels = np.setdiff1d(np.arange(max_clusters), labels)
    if not len(unused_labels):
        return []
    splits = []
    for cluster in np.unique(labels):
        members = np.flatnonzero(labels == cluster)
        centred = points[members] - points[members].mean(axis=0)
        # 2-means, initialised with the sign of the first principal component.
        in_new_cluster = np.linalg.eigh(centred @ centred.T)[1][:, -1] > 0
        for _ in range(_MAX_ITERATIONS):
            in_new_cluster = _assign_to_nearest_centroid(centred, in_new_cluster, np.unique(in_new_cluster))
        if 2 * in_new_cluster.sum() > len(members):
            in_new_cluster = ~in_new_cluster
        if in_new_cluster.sum() < min_cluster_size:
            continue
        separation = _compute_separation(centred[in_new_cluster], centred[~in_new_cluster])
        if separation > _SPLIT_SEPARATION:
            proposal = labels.copy()
            proposal[members[in_new_cluster]] = unused_labels[0]
            splits.append((separation, proposal))
    return [proposal for _, proposal in sorted(splits, key=lambda split: -split[0])]
