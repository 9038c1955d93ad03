"""Principal component analysis, and canonical variate analysis with leave-one-out classification."""

from dataclasses import dataclass

import numpy as np

from shapefinder.analysis.statistics.variables import Factor
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

MIN_VARIANCE = 1e-18
"""A smaller variance, at unit centroid size, is rounding error."""

_DF_PER_COMPONENT = 2
"""CVA separates any groups perfectly as its dimension approaches the within-group degrees of freedom."""
_MIN_RELATIVE_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """All components that have variance, in decreasing order.

    Attributes
    ----------
    axes : ndarray, shape (component_count, point_count, 2)
        Orthonormal directions in shape space.
    eigenvalues : ndarray, shape (component_count,)
        The variance along each.
    scores : ndarray, shape (specimen_count, component_count)
    """

    axes: Array
    eigenvalues: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class CanonicalVariates:
    """The axes that best separate the groups, relative to the variation within them.

    Attributes
    ----------
    component_count : int
        The number of leading principal components that were analysed.
    scores : ndarray, shape (specimen_count, variate_count)
        In pooled within-group standard deviations.
    variance_explained : ndarray, shape (variate_count,)
        Each variate's fraction of the between-group variance.
    predicted_codes : ndarray of int, shape (specimen_count,)
        The group with the smallest Mahalanobis distance when the specimen is left out of the fit.
    confusion : ndarray of int, shape (group_count, group_count)
        The numbers of specimens, with true groups in rows and predicted groups in columns.
    """

    component_count: int
    scores: Array
    variance_explained: Array
    predicted_codes: Array
    confusion: Array

    @property
    def accuracy(self) -> float:
        """The cross-validated fraction of correctly classified specimens."""
        return float(np.trace(self.confusion) / self.confusion.sum())


def compute_total_ss(shapes: Array) -> float:
    """Return the sum of the squared distances of (specimen_count, ...) `shapes` from their mean."""
    return float(np.sum((shapes - shapes.mean(axis=0)) ** 2))


def compute_principal_components(shapes: Array) -> PrincipalComponents:
    """Decompose the covariance of (specimen_count, point_count, 2) aligned `shapes`."""
    centred = (shapes - shapes.mean(axis=0)).reshape(len(shapes), -1)
    _, singular_values, axes = np.linalg.svd(centred, full_matrices=False)
    eigenvalues = singular_values**2 / (len(shapes) - 1)
    has_variance = eigenvalues > MIN_VARIANCE
    axes = _normalize_signs(axes[has_variance])
    return PrincipalComponents(
        axes.reshape(-1, *shapes.shape[1:]), eigenvalues[has_variance], centred @ axes.T
    )


def compute_canonical_variates(component_scores: Array, groups: Factor) -> CanonicalVariates:
    """Find the canonical variates, and classify each specimen with equal prior probabilities.

    Parameters
    ----------
    component_scores : ndarray, shape (specimen_count, component_count)
        The principal component scores. At most one component is used for every two within-group degrees
        of freedom.
    groups : Factor
        At least two groups.

    Returns
    -------
    CanonicalVariates
    """
    group_count = len(groups.levels)
    within_df = len(component_scores) - group_count
    scores = component_scores[:, : within_df // _DF_PER_COMPONENT]
    if not scores.shape[1]:
        raise ShapefinderError(f"{len(scores)} specimens in {group_count} groups have too little variation")
    scores = scores - scores.mean(axis=0)
    variances = scores.var(axis=0)
    is_used = variances > _MIN_RELATIVE_VARIANCE * variances.max()
    scores = scores[:, is_used] / np.sqrt(variances[is_used])

    residuals = scores - groups.compute_means(scores)[groups.codes]
    within_variances, within_axes = np.linalg.eigh(residuals.T @ residuals / within_df)
    if within_variances.min() < _MIN_RELATIVE_VARIANCE:
        raise ShapefinderError("the within-group covariance matrix is singular")
    whitened = scores @ (within_axes / np.sqrt(within_variances))
    means = groups.compute_means(whitened)
    _, singular_values, axes = np.linalg.svd(means * np.sqrt(groups.counts)[:, None], full_matrices=False)
    between_ss = singular_values[: group_count - 1] ** 2
    variate_scores = _normalize_signs(axes[: group_count - 1] @ whitened.T).T

    predicted_codes = _classify_leave_one_out(whitened / np.sqrt(within_df), groups)
    confusion = np.zeros((group_count, group_count), int)
    np.add.at(confusion, (groups.codes, predicted_codes), 1)
    variance_explained = between_ss / max(between_ss.sum(), MIN_VARIANCE)
    return CanonicalVariates(scores.shape[1], variate_scores, variance_explained, predicted_codes, confusion)


def _classify_leave_one_out(points: Array, groups: Factor) -> Array:
    """The within-group scatter matrix of (n, d) `points` must be the identity.

    Leaving a point out is a rank-one update of that matrix, which the Sherman-Morrison formula inverts.
    """
    rows = np.arange(len(points))
    offsets = points[:, None] - groups.compute_means(points)
    residuals = offsets[rows, groups.codes]
    counts = groups.counts[groups.codes]
    weights = counts / np.maximum(counts - 1, 1)
    # The mean of the point's own group moves away from it.
    offsets[rows, groups.codes] *= weights[:, None]
    determinants = np.maximum(1 - weights * np.sum(residuals**2, axis=1), _MIN_RELATIVE_VARIANCE)
    corrections = np.einsum("ngd,nd->ng", offsets, residuals) ** 2 * (weights / determinants)[:, None]
    squared_distances = np.sum(offsets**2, axis=2) + corrections
    # A group of one specimen does not exist without it.
    squared_distances[rows[counts == 1], groups.codes[counts == 1]] = np.inf
    codes: Array = squared_distances.argmin(axis=1)
    return codes


def _normalize_signs(vectors: Array) -> Array:
    """Make each row's largest element positive, since an eigenvector's sign differs between machines."""
    largest = np.take_along_axis(vectors, abs(vectors).argmax(axis=1)[:, None], axis=1)
    normalized: Array = vectors * np.sign(largest)
    return normalized
